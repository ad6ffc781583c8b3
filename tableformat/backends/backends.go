// Package backends registers every store and catalog. Import it for that side effect. The implementations are separate from
// their interfaces, so that a test links only those that it needs.
package backends

import (
	// Each registers itself with package storage or catalog.
	_ "icefs/tableformat/catalog/hadoop"
	_ "icefs/tableformat/catalog/hive"
	_ "icefs/tableformat/catalog/rest"
	_ "icefs/tableformat/catalog/sqldb"
	_ "icefs/tableformat/storage/hdfs"
	_ "icefs/tableformat/storage/local"
	_ "icefs/tableformat/storage/s3"
)

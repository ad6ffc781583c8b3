package storage_test

import _ "icefs/tableformat/storage/local" // storage.New requires it

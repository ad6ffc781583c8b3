package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"icefs/tableformat/catalog"
)

func TestTheLegacyDefaultFSPropertyIsNotReportedAsIgnored(t *testing.T) {
	properties := map[string]string{"fs.default.name": "file:///", "fs.unknown": "x"}
	assert.Equal(t, []string{"fs.unknown"}, catalog.ListIgnoredProperties(properties))
}

package control

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"icefs/test/must"
)

func TestManualListsTheHonoredProperties(t *testing.T) {
	_, section, _ := strings.Cut(string(must.Get(os.ReadFile("../docs/properties.md"))), "## Supported")
	section, _, _ = strings.Cut(section, "## Refused")
	var documented, expected []string
	for _, match := range regexp.MustCompile("`([a-z]+\\.[a-z.-]+)(?:NAME)?`").FindAllStringSubmatch(section, -1) {
		documented = append(documented, match[1])
	}
	for key, values := range honoredProperties {
		if values == nil {
			expected = append(expected, key)
		}
	}
	assert.ElementsMatch(t, expected, documented)
}

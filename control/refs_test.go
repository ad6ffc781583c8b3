package control

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestColumnsNamedBranchAndTagRemainPartitionFields(t *testing.T) {
	for line, quotedLine := range map[string]string{
		"drop branch":                         "drop `branch`",
		"drop branch.name":                    "drop `branch`.name",
		"replace branch with bucket(4, tag)":  "replace `branch` with bucket(4, tag)",
		"replace tag with truncate(2, `tag`)": "replace `tag` with truncate(2, tag)",
	} {
		assert.Equal(t, parseEdits(t, quotedLine), parseEdits(t, line), line)
	}
}

func TestRefStatementErrorMessages(t *testing.T) {
	for line, expected := range map[string]string{
		"create branch 20260101":                              "cannot name a branch",
		"create branch a@b":                                   "cannot name a branch",
		"create branch b at":                                  "expected a snapshot id, a tag, a branch or a time",
		"create branch b at ''":                               "expected a snapshot id, a tag, a branch or a time",
		"create branch b retain 0 days":                       "must be greater than 0",
		"create branch b with snapshot retention":             "expected an age",
		"create tag v1 with snapshot retention 2 snapshots":   "expected the end of the statement",
		"fast-forward":                                        "expected the branch to publish",
		"call system.fast_forward(table => 't', to => 'b')":   "needs the argument branch",
		"call system.rollback_to_timestamp('t', 'yesterday')": "timestamp: ",
	} {
		_, err := parseLine(line)
		assert.ErrorContains(t, err, expected, line)
	}
}

package progress

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCounterReportsToTheListenerOfItsContext(t *testing.T) {
	var reports []string
	ctx := WithListener(t.Context(), func(done, total int64, unit string) {
		reports = append(reports, fmt.Sprintf("%d/%d %s", done, total, unit))
	})
	counter := Counter{Unit: "files", Total: 3}
	counter.Increment(ctx)
	counter.Increment(t.Context())
	counter.Increment(ctx)
	assert.Equal(t, []string{"1/3 files", "3/3 files"}, reports)
}

package rest

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
)

const planningModeProperty = "scan-planning-mode"

// checkUnrestricted rejects a table whose files must not be read unfiltered. The table's planning mode overrides that of
// catalogProperties.
func (r loadResult) checkUnrestricted(catalogProperties map[string]string) error {
	if mode := cmp.Or(r.Config[planningModeProperty], catalogProperties[planningModeProperty], "client"); !strings.EqualFold(mode, "client") {
		return errkind.AccessDenied.Errorf("the catalog has %s=%.40q, and icefs plans scans only on the client", planningModeProperty, mode)
	}
	for key, value := range gjson.ParseBytes(r.Restrictions).ForEach {
		isAlwaysTrue := key.Str == "required-row-filter" && (value.Type == gjson.True || value.Get("type").Str == "true")
		if !isAlwaysTrue && !isEmpty(value) {
			return errkind.AccessDenied.Errorf("the catalog has read-restrictions (%.40q), and icefs can neither filter rows nor mask columns", key.Str)
		}
	}
	return nil
}

func isEmpty(value gjson.Result) bool {
	return value.Type == gjson.Null || value.IsArray() && len(value.Array()) == 0
}

package metadata

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/apache/iceberg-go"
	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
)

// ErrCorrupt marks a file that is not valid table metadata for any engine.
var ErrCorrupt = errors.New("broken metadata")

// IsMissingOrCorrupt reports whether an error of ReadFile shows that no valid metadata file is at the location.
func IsMissingOrCorrupt(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt)
}

// UnusableError is the error for metadata that was read and cannot be used. It keeps the table's location and properties, if
// they could be extracted, since they determine what is safe to delete.
type UnusableError struct {
	error
	location   string
	properties iceberg.Properties
}

func (e *UnusableError) Unwrap() error { return e.error }

// ListLocations is the function ListLocations for the unusable metadata. It returns nil if the location is unknown.
func (e *UnusableError) ListLocations() []string {
	if e.location == "" {
		return nil
	}
	return listLocations(nil, e.location, e.properties)
}

// NewParseError wraps cause, the error of Parse for data from source. A complete JSON document may be valid for a newer
// engine, so it is errkind.Unsupported and never ErrCorrupt.
func NewParseError(data []byte, source string, cause error) error {
	if isNestedTooDeeply(data) {
		data = nil
	}
	root := gjson.ParseBytes(data)
	unusable := &UnusableError{location: root.Get("location").Str, properties: iceberg.Properties{}}
	for key, value := range root.Get("properties").ForEach {
		unusable.properties[key.Str] = value.String()
	}
	switch format := root.Get("format-version"); {
	case format.Int() > maxFormatVersion:
		unusable.error = errkind.Unsupported.Errorf("unsupported metadata in %s: format-version is %d, and icefs reads 1 to %d",
			source, format.Int(), maxFormatVersion)
	case errors.Is(cause, errkind.TooLarge) || format.Exists() && gjson.ValidBytes(data):
		unusable.error = errkind.Unsupported.Errorf("unsupported metadata in %s: %v", source, cause)
	default:
		unusable.error = fmt.Errorf("%w in %s: %w", ErrCorrupt, source, cause)
	}
	return unusable
}

// CheckGCEnabled is the function CheckGCEnabled for the unusable metadata.
func (e *UnusableError) CheckGCEnabled() error { return checkGCProperty(e.properties) }

package rest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// loadResult is the response to a load or a create. The response to a commit has only the first two fields.
type loadResult struct {
	Location    string `json:"metadata-location"`
	Metadata    json.RawMessage
	Config      map[string]string
	Credentials []vendedCredential `json:"storage-credentials"`
	// Restrictions is not decoded, so that kinds from later protocol versions are detected too.
	Restrictions json.RawMessage `json:"read-restrictions"`
}

func (r loadResult) parseMetadata(name catalog.Name, known *metadata.Version) (table.Metadata, error) {
	m, err := metadata.Parse(r.Metadata, known.GetMetadata())
	if err != nil {
		return nil, metadata.NewParseError(r.Metadata, "the catalog's reply for "+name.String(), err)
	}
	return m, nil
}

func (c *restCatalog) Load(ctx context.Context, name catalog.Name, known *metadata.Version) (*metadata.Version, error) {
	if err := catalog.CheckTableName(name, errkind.NotFound); err != nil {
		return nil, err
	}
	// An ETag would be cheaper, but status 304 covers only the metadata, and restrictions change independently.
	if known != nil && known.Location != "" {
		result, err := c.fetchTable(ctx, name, "?snapshots=refs")
		if err != nil {
			return nil, err
		}
		if result.Location == known.Location {
			return c.buildVersion(name, result, known)
		}
	}
	result, err := c.fetchTable(ctx, name, "")
	if err != nil {
		return nil, err
	}
	return c.buildVersion(name, result, known)
}

func (c *restCatalog) fetchTable(ctx context.Context, name catalog.Name, query string) (loadResult, error) {
	result, err := getJSON[loadResult](ctx, c, c.getTableURL(name)+query)
	// Servers respond with status 400 to a name that is invalid for them.
	if errors.Is(err, errkind.Invalid) {
		return result, errkind.NotFound.Errorf("there is no table %s: %v", name, err)
	}
	return result, err
}

func (c *restCatalog) parseLoadResponse(name catalog.Name, responseBody []byte, known *metadata.Version) (*metadata.Version, error) {
	result, err := decodeResponse[loadResult](responseBody)
	if err != nil {
		return nil, catalog.AddServiceName(c.serviceName, err)
	}
	return c.buildVersion(name, result, known)
}

func (c *restCatalog) buildVersion(name catalog.Name, result loadResult, known *metadata.Version) (*metadata.Version, error) {
	if err := result.checkUnrestricted(c.props); err != nil {
		return nil, fmt.Errorf("table %s: %w", name, err)
	}
	if known != nil && result.Location != "" && result.Location == known.Location {
		return known, nil
	}
	m, err := result.parseMetadata(name, known)
	if err != nil {
		return nil, err
	}
	return metadata.NewVersion(c.getStorage(name, m, result), result.Location, m), nil
}

func (c *restCatalog) Create(ctx context.Context, name catalog.Name, definition metadata.TableDefinition) (*metadata.Version, error) {
	if err := catalog.CheckTableName(name, errkind.Unsupported); err != nil {
		return nil, err
	}
	// metadata.New only validates the definition and assigns its ids.
	m, err := metadata.New(name.String(), definition.WithServerLogLimit())
	if err != nil {
		return nil, err
	}
	properties := maps.Clone(m.Properties())
	properties[table.PropertyFormatVersion] = strconv.Itoa(m.Version())
	body, err := json.Marshal(struct {
		Name       string                `json:"name"`
		Location   string                `json:"location,omitempty"`
		Schema     *iceberg.Schema       `json:"schema"`
		Spec       iceberg.PartitionSpec `json:"partition-spec"`
		SortOrder  table.SortOrder       `json:"write-order"`
		Staged     bool                  `json:"stage-create"`
		Properties iceberg.Properties    `json:"properties"`
	}{Name: name.Base(), Location: c.chooseLocation(ctx, name),
		Schema: m.CurrentSchema(), Spec: m.PartitionSpec(), SortOrder: m.SortOrder(), Properties: properties})
	if err != nil {
		return nil, err
	}
	responseBody, isStateUnknown, err := c.postWithRetry(ctx, c.getNamespaceURL(name.Parent())+"/tables", body)
	if err == nil {
		return c.parseLoadResponse(name, responseBody, nil)
	}
	if isStateUnknown {
		// The server assigns the UUID, so an empty table with the requested definition counts as created.
		found, loadErr := c.Load(ctx, name, nil)
		if loadErr == nil && found.Metadata.CurrentSnapshot() == nil && hasSameDefinition(found.Metadata, m) &&
			hasProperties(found.Metadata, m.Properties()) {
			return found, nil
		}
		if loadErr != nil {
			return nil, errkind.CommitStateUnknown.Errorf("table %s may or may not have been created: %v", name, err)
		}
	}
	if getStatus(err) == http.StatusConflict {
		return nil, catalog.NewTableExistsError(name)
	}
	return nil, err
}

func hasProperties(m table.Metadata, expected iceberg.Properties) bool {
	actual := m.Properties()
	for key, value := range expected {
		if actual[key] != value {
			return false
		}
	}
	return true
}

func (c *restCatalog) Drop(ctx context.Context, name catalog.Name, purge bool) error {
	if err := catalog.CheckTableName(name, errkind.NotFound); err != nil {
		return err
	}
	var expected *metadata.Version
	if purge {
		var err error
		if expected, err = c.Load(ctx, name, nil); err != nil {
			return err
		}
		if err := metadata.CheckGCEnabled(expected.Metadata); err != nil {
			return err
		}
	} else {
		expected, _ = c.Load(retry.WithSingleAttempt(ctx), name, nil) // A table that cannot be loaded can still be dropped.
	}
	r := request{method: http.MethodDelete, url: c.getTableURL(name) + "?purgeRequested=" + strconv.FormatBool(purge)}
	// The protocol has no conditional drop, so a retry first checks that name still refers to the same table.
	needsCheck := false
	_, err := c.policy.DoMutation(ctx, errkind.NotFound, func(ctx context.Context) error {
		if needsCheck {
			if err := c.checkSameTable(ctx, name, expected); err != nil {
				return err
			}
		}
		err := c.sendMutation(ctx, r, errkind.NotPermitted)
		needsCheck = expected != nil || errors.Is(err, errkind.CommitStateUnknown)
		return err
	})
	return catalog.AddServiceName(c.serviceName, err)
}

// checkSameTable makes one request, and fails unless name has the table UUID of expected, which may be nil.
func (c *restCatalog) checkSameTable(ctx context.Context, name catalog.Name, expected *metadata.Version) error {
	responseBody, err := c.client.sendRequest(ctx, request{method: http.MethodGet, url: c.getTableURL(name)})
	if err != nil {
		return err
	}
	if expected == nil {
		return fmt.Errorf("table %s exists, and its UUID before the drop is unknown", name)
	}
	current, err := c.parseLoadResponse(name, responseBody, expected)
	if err == nil && current.Metadata.TableUUID() != expected.Metadata.TableUUID() {
		return catalog.NewTableReplacedError(name)
	}
	return err
}

func (c *restCatalog) IsCurrent(ctx context.Context, name catalog.Name, stamp *catalog.VersionStamp) (bool, error) {
	result, err := c.fetchTable(ctx, name, "?snapshots=refs")
	return err == nil && result.Location != "" && result.Location == stamp.Location, err
}

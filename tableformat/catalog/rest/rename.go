package rest

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

func (c *restCatalog) Rename(ctx context.Context, from, to catalog.Name) error {
	type tableIdentifier struct {
		Namespace catalog.Name `json:"namespace"`
		Name      string       `json:"name"`
	}
	return catalog.RenameWithRetry(ctx, c, c.policy, from, to, func(ctx context.Context, _ *metadata.Version) error {
		body, err := json.Marshal(map[string]tableIdentifier{"source": {from.Parent(), from.Base()}, "destination": {to.Parent(), to.Base()}})
		if err != nil {
			return err
		}
		r := request{method: http.MethodPost, url: c.baseURL + "/tables/rename", body: body}
		return catalog.AddServiceName(c.serviceName, c.sendMutation(ctx, r, errkind.Exists))
	})
}

// chooseLocation returns the location to request for a new table, or "" to let the server choose. It overrides the server only
// if the usual location, the table's name in the namespace's directory, has another table's metadata.
func (c *restCatalog) chooseLocation(ctx context.Context, name catalog.Name) string {
	ctx = retry.WithSingleAttempt(ctx)
	namespace, err := getJSON[struct{ Properties struct{ Location string } }](ctx, c, c.getNamespaceURL(name.Parent()))
	directory := namespace.Properties.Location
	// Without a configured key, the credentials and the endpoint may come only with a table.
	if err != nil || directory == "" || strings.HasPrefix(directory, "s3") && c.props["s3.access-key-id"] == "" {
		return ""
	}
	defaultLocation := storage.Join(directory, name.Base())
	if location := catalog.FindUnusedLocation(ctx, c.defaultStorage, defaultLocation); location != defaultLocation {
		return location
	}
	return ""
}

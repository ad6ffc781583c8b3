// Package rest is the client of an Iceberg REST catalog. Import it for its side effect.
//
// The server writes the metadata files: a commit sends updates, and requirements that must still hold. With each table the
// server may also return short-lived storage credentials, which are renewed while the table is in use.
package rest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/storage"
)

func init() { catalog.Register(openCatalog, "http", "https") }

type restCatalog struct {
	client      *client
	policy      *retry.Policy
	serviceName string
	// baseURL prefixes every endpoint except /v1/config.
	baseURL            string
	namespaceSeparator string

	props          map[string]string
	cache          *cache.Store
	defaultStorage storage.Storage // for tables that are loaded without config or credentials
	tableStorages  *cache.LRU[string, *tableStorage]
}

func openCatalog(ctx context.Context, config catalog.Config) (catalog.Catalog, error) {
	parsed, err := url.Parse(config.URI)
	if err != nil || parsed.Host == "" || strings.ContainsAny(config.URI, "@?") {
		return nil, errkind.Invalid.Errorf("a REST catalog's address is http(s)://HOST[:PORT][/PATH]; credentials go in the property token or credential")
	}
	userProps := map[string]string{"warehouse": config.Warehouse}
	maps.Copy(userProps, config.Properties)
	userProps["uri"] = strings.TrimSuffix(strings.TrimRight(config.URI, "/"), "/v1")
	c := &restCatalog{serviceName: "REST catalog at " + userProps["uri"], cache: config.Cache}
	c.tableStorages = cache.NewLRU[string](4096, func(*tableStorage) int64 { return 1 })
	if c.policy, err = retry.NewPolicy(userProps); err != nil {
		return nil, err
	}
	if c.client, err = newClient(ctx, userProps); err != nil {
		return nil, err
	}
	if err = c.loadConfig(ctx, userProps); err == nil {
		// Many servers serve /v1/config without authentication, so it does not validate the credentials.
		_, err = c.ListNamespaces(ctx, nil)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// loadConfig merges the server's defaults, userProps and the server's overrides, in increasing precedence.
func (c *restCatalog) loadConfig(ctx context.Context, userProps map[string]string) error {
	requestURL := userProps["uri"] + "/v1/config"
	if warehouse := userProps["warehouse"]; warehouse != "" {
		requestURL += "?warehouse=" + url.QueryEscape(warehouse)
	}
	serverConfig, err := getJSON[struct{ Defaults, Overrides map[string]string }](ctx, c, requestURL)
	if errors.Is(err, errkind.NotFound) || errors.Is(err, errkind.Invalid) {
		return fmt.Errorf("%s: is the address right, and is %q one of its warehouses? %v", c.serviceName, userProps["warehouse"], err)
	}
	if err != nil {
		return err
	}
	c.props = map[string]string{}
	for _, layer := range []map[string]string{serverConfig.Defaults, userProps, serverConfig.Overrides} {
		overlayProperties(c.props, layer)
	}
	c.client.props = c.props
	c.baseURL = storage.Join(strings.TrimRight(c.props["uri"], "/"), "v1", strings.Trim(c.props["prefix"], "/"))
	if c.namespaceSeparator, err = url.PathUnescape(cmp.Or(c.props["namespace-separator"], "%1F")); err != nil {
		return fmt.Errorf("%s: namespace-separator: %w", c.serviceName, err)
	}
	c.defaultStorage = storage.WithDefaultFS(storage.New(c.props, c.cache), c.props)
	return nil
}

func (c *restCatalog) Capabilities() catalog.Capabilities {
	return catalog.Capabilities{PurgeScope: catalog.PurgeServerDefined, RebasesCommits: true}
}

func (c *restCatalog) Close() error {
	c.client.http.CloseIdleConnections()
	return nil
}

// sendIdempotent sends a request that is safe to repeat.
func (c *restCatalog) sendIdempotent(ctx context.Context, r request) ([]byte, error) {
	responseBody, err := retry.DoValue(ctx, c.policy, func(ctx context.Context) ([]byte, error) { return c.client.sendRequest(ctx, r) })
	return responseBody, catalog.AddServiceName(c.serviceName, err)
}

func getJSON[T any](ctx context.Context, c *restCatalog, requestURL string) (result T, err error) {
	responseBody, err := c.sendIdempotent(ctx, request{method: http.MethodGet, url: requestURL})
	if err != nil {
		return result, err
	}
	result, err = decodeResponse[T](responseBody)
	return result, catalog.AddServiceName(c.serviceName, err)
}

// mutateWithRetry sends a request that fails with errRepeated once it has been applied. Status 409 becomes conflictKind.
func (c *restCatalog) mutateWithRetry(ctx context.Context, r request, errRepeated error, conflictKind errkind.Kind) error {
	_, err := c.policy.DoMutation(ctx, errRepeated, func(ctx context.Context) error { return c.sendMutation(ctx, r, conflictKind) })
	return catalog.AddServiceName(c.serviceName, err)
}

// sendMutation makes one attempt of retry.Policy.DoMutation.
func (c *restCatalog) sendMutation(ctx context.Context, r request, conflictKind errkind.Kind) error {
	switch _, err := c.client.sendRequest(ctx, r); {
	case getStatus(err) == http.StatusConflict:
		return conflictKind.Errorf("%w", err)
	case mayBeApplied(err):
		return errkind.CommitStateUnknown.Errorf("%w", err)
	default:
		return err
	}
}

// escapeComponent also escapes the plus sign, which Java's server reads as a space.
func escapeComponent(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

func (c *restCatalog) encodeNamespace(namespace catalog.Name) string {
	return escapeComponent(strings.Join(namespace, c.namespaceSeparator))
}

// containsSeparator reports whether the server would split a level, and so address a different namespace.
func (c *restCatalog) containsSeparator(namespace catalog.Name) bool {
	return slices.ContainsFunc(namespace, func(level string) bool { return strings.Contains(level, c.namespaceSeparator) })
}

func (c *restCatalog) getNamespaceURL(namespace catalog.Name) string {
	return c.baseURL + "/namespaces/" + c.encodeNamespace(namespace)
}

func (c *restCatalog) getTableURL(name catalog.Name) string {
	return c.getNamespaceURL(name.Parent()) + "/tables/" + escapeComponent(name.Base())
}

type listPage struct {
	Namespaces    []catalog.Name
	Identifiers   []struct{ Name string }
	NextPageToken string `json:"next-page-token"`
}

// listAllPages concatenates the results of extractNames for each page. requestURL ends in ? or &.
func (c *restCatalog) listAllPages(ctx context.Context, requestURL string, extractNames func(listPage) []string) ([]string, error) {
	var all []string
	seen := map[string]bool{}
	for next := strings.TrimRight(requestURL, "?&"); !seen[next]; {
		seen[next] = true
		p, err := getJSON[listPage](ctx, c, next)
		if err != nil {
			return nil, err
		}
		if all = append(all, extractNames(p)...); p.NextPageToken == "" {
			return catalog.NormalizeListing(all), nil
		}
		next = requestURL + "pageToken=" + escapeComponent(p.NextPageToken)
	}
	return nil, fmt.Errorf("%s: the listing at %s repeats a next-page-token", c.serviceName, requestURL)
}

func (c *restCatalog) ListNamespaces(ctx context.Context, parent catalog.Name) ([]string, error) {
	if err := catalog.CheckName(parent); err != nil {
		return nil, err
	}
	requestURL := c.baseURL + "/namespaces?"
	if len(parent) > 0 {
		requestURL += "parent=" + c.encodeNamespace(parent) + "&"
	}
	names, err := c.listAllPages(ctx, requestURL, func(p listPage) (names []string) {
		for _, namespace := range p.Namespaces {
			// Some servers ignore the parent.
			if len(namespace) > len(parent) && slices.Equal(namespace[:len(parent)], parent) {
				names = append(names, namespace[len(parent)])
			}
		}
		return names
	})
	if len(parent) > 0 && (errors.Is(err, errkind.Invalid) || errors.Is(err, errkind.Unsupported)) {
		return nil, nil // The server's namespaces do not nest.
	}
	return names, err
}

func (c *restCatalog) ListTables(ctx context.Context, namespace catalog.Name) ([]string, error) {
	if err := catalog.CheckName(namespace); err != nil || len(namespace) == 0 {
		return nil, err
	}
	return c.listAllPages(ctx, c.getNamespaceURL(namespace)+"/tables?", func(p listPage) (names []string) {
		for _, identifier := range p.Identifiers {
			names = append(names, identifier.Name)
		}
		return names
	})
}

func (c *restCatalog) HasNamespace(ctx context.Context, namespace catalog.Name) (bool, error) {
	if err := catalog.CheckName(namespace); err != nil || len(namespace) == 0 {
		return err == nil, err
	}
	if c.containsSeparator(namespace) {
		return false, nil
	}
	_, err := c.sendIdempotent(ctx, request{method: http.MethodGet, url: c.getNamespaceURL(namespace)})
	// Servers respond with status 400 to a name that is invalid for them.
	if errors.Is(err, errkind.NotFound) || errors.Is(err, errkind.Invalid) {
		return false, nil
	}
	return err == nil, err
}

func (c *restCatalog) CreateNamespace(ctx context.Context, namespace catalog.Name) error {
	if err := catalog.CheckNonRootName(namespace); err != nil {
		return err
	}
	if c.containsSeparator(namespace) {
		return errkind.Invalid.Errorf("this catalog cannot have %q in the name of a namespace", c.namespaceSeparator)
	}
	body, err := json.Marshal(struct {
		Namespace  catalog.Name `json:"namespace"`
		Properties struct{}     `json:"properties"`
	}{Namespace: namespace})
	if err != nil {
		return err
	}
	err = c.mutateWithRetry(ctx, request{method: http.MethodPost, url: c.baseURL + "/namespaces", body: body}, errkind.Exists, errkind.Exists)
	if len(namespace) > 1 && errors.Is(err, errkind.Invalid) {
		return errkind.Unsupported.Errorf("cannot create a namespace within a namespace: %v", err)
	}
	return err
}

func (c *restCatalog) DropNamespace(ctx context.Context, namespace catalog.Name) error {
	if err := catalog.CheckNonRootName(namespace); err != nil {
		return err
	}
	// Servers use different statuses for a non-empty namespace, and some drop one that contains only namespaces.
	for _, list := range []func(context.Context, catalog.Name) ([]string, error){c.ListTables, c.ListNamespaces} {
		names, err := list(ctx, namespace)
		if err != nil {
			return err
		}
		if len(names) > 0 {
			return errkind.NotEmpty.Errorf("namespace %s is not empty", namespace)
		}
	}
	return c.mutateWithRetry(ctx, request{method: http.MethodDelete, url: c.getNamespaceURL(namespace)}, errkind.NotFound, errkind.NotEmpty)
}

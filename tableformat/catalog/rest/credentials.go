package rest

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/storage"
)

const (
	expiryProperty = "s3.session-token-expires-at-ms"
	// minRenewalInterval limits the requests to a server that returns expired credentials, or none.
	minRenewalInterval = time.Second
)

// vendedCredential is a credential for the locations that start with Prefix.
type vendedCredential struct {
	Prefix string
	Config map[string]string
}

// tableStorage holds a table's Storage and its vended credentials between loads.
type tableStorage struct {
	catalog *restCatalog
	url     string
	uuid    uuid.UUID
	storage storage.Storage

	mu          sync.Mutex
	config      map[string]string
	credentials []vendedCredential
	// expiry is zero if the server gives none. Such credentials are renewed after renewalMargin.
	renewAt, expiry time.Time
}

// getStorage returns the storage for the table's files, with the credentials of result if the table is new.
func (c *restCatalog) getStorage(name catalog.Name, m table.Metadata, result loadResult) storage.Storage {
	requestURL := c.getTableURL(name)
	state, ok := c.tableStorages.Get(requestURL)
	if !ok || state.uuid != m.TableUUID() {
		state = &tableStorage{catalog: c, url: requestURL, uuid: m.TableUUID(), storage: c.defaultStorage}
		if len(result.Config) > 0 || len(result.Credentials) > 0 {
			state.storage = storage.WithDefaultFS(storage.NewWithPropertiesFunc(state.getProperties, c.cache), c.props)
		}
		state.setCredentials(result)
		c.tableStorages.Put(requestURL, state)
	}
	return state.storage
}

func (s *tableStorage) setCredentials(result loadResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config, s.credentials = result.Config, result.Credentials
	s.renewAt, s.expiry = time.Now().Add(renewalMargin), time.Time{}
	for _, credential := range append([]vendedCredential{{Config: s.config}}, s.credentials...) {
		millis, err := strconv.ParseInt(credential.Config[expiryProperty], 10, 64)
		if expiry := time.UnixMilli(millis); err == nil && (s.expiry.IsZero() || expiry.Before(s.expiry)) {
			s.expiry, s.renewAt = expiry, time.Now().Add(max(minRenewalInterval, time.Until(getRenewalTime(expiry))))
		}
	}
}

// renewCredentials loads the table again if its credentials are about to expire. Until they have expired, only one caller
// waits for the request, and its failure is ignored.
func (s *tableStorage) renewCredentials(ctx context.Context) error {
	s.mu.Lock()
	now := time.Now()
	isDue, isExpired := now.After(s.renewAt), !s.expiry.IsZero() && now.After(s.expiry)
	if isDue && !isExpired {
		s.renewAt = now.Add(minRenewalInterval)
	}
	s.mu.Unlock()
	if !isDue {
		return nil
	}
	if !isExpired {
		ctx = retry.WithSingleAttempt(ctx)
	}
	result, err := getJSON[loadResult](ctx, s.catalog, s.url)
	if err == nil {
		if err := result.checkUnrestricted(s.catalog.props); err != nil {
			return err
		}
		s.setCredentials(result)
	} else if isExpired {
		// %v drops errkind.NotFound: the files of a dropped table must not be reported as nonexistent names.
		return fmt.Errorf("the storage credentials have expired, and the catalog did not renew them: %v", err)
	}
	return nil
}

// getProperties is a storage.PropertiesFunc. It uses the credential with the longest matching prefix.
func (s *tableStorage) getProperties(ctx context.Context, location string) (map[string]string, error) {
	if err := s.renewCredentials(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var longestMatch vendedCredential
	for _, credential := range s.credentials {
		matches := strings.HasPrefix(location, credential.Prefix) || storage.IsWithin(credential.Prefix, location)
		if matches && len(credential.Prefix) >= len(longestMatch.Prefix) {
			longestMatch = credential
		}
	}
	props := maps.Clone(s.catalog.props)
	overlayProperties(props, s.config)
	overlayProperties(props, longestMatch.Config)
	return props, nil
}

// overlayProperties is maps.Copy, except that a new access key does not inherit the previous key's session token.
func overlayProperties(props, layer map[string]string) {
	if layer["s3.access-key-id"] != "" {
		delete(props, "s3.session-token")
	}
	maps.Copy(props, layer)
}

// Package kerberos logs in for HDFS and the Hive Metastore, from a keytab or from
// the ticket cache that kinit fills.
package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/krberror"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
)

const (
	keytabProperty    = "kerberos.keytab"
	principalProperty = "kerberos.principal"
)

// Login is one identity. It is safe for concurrent use.
type Login struct {
	configPath, ticketCachePath, keytabPath, principal string

	mu           sync.Mutex
	keytabClient *client.Client
}

// NewLogin reads the identity from props and the environment. It sends no request.
func NewLogin(props map[string]string) *Login {
	return &Login{
		configPath:      toAbsolutePath(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")),
		ticketCachePath: toAbsolutePath(cmp.Or(os.Getenv("KRB5CCNAME"), fmt.Sprintf("/tmp/krb5cc_%d", os.Getuid()))),
		keytabPath:      toAbsolutePath(cmp.Or(props[keytabProperty], os.Getenv("KRB5_CLIENT_KTNAME"))),
		principal:       props[principalProperty],
	}
}

// toAbsolutePath resolves a file name before the daemon changes its working directory. A name of another type, such as
// KEYRING:persistent, is unchanged.
func toAbsolutePath(name string) string {
	name = strings.TrimPrefix(name, "FILE:")
	if resolved, err := filepath.Abs(name); err == nil && name != "" && !strings.Contains(name, ":") {
		return resolved
	}
	return name
}

// GetClient returns a client for a new connection. A keytab client renews its own tickets. The ticket cache is read on each
// call, so a running mount uses the tickets of a later kinit.
func (l *Login) GetClient() (*client.Client, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keytabClient != nil {
		return l.keytabClient, nil
	}
	conf, err := config.Load(l.configPath)
	if err != nil && !errors.As(err, &config.UnsupportedDirective{}) {
		return nil, errkind.AccessDenied.Errorf("the server requires Kerberos, but %s is unusable: %v", l.configPath, err)
	}
	if l.keytabPath == "" {
		return loginWithTicketCache(l.ticketCachePath, conf)
	}
	l.keytabClient, err = l.loginWithKeytab(conf)
	return l.keytabClient, err
}

func loginWithTicketCache(name string, conf *config.Config) (*client.Client, error) {
	const advice = "run kinit, or set the property " + keytabProperty
	if kind, _, ok := strings.Cut(name, ":"); ok && !strings.Contains(kind, "/") {
		return nil, errkind.AccessDenied.Errorf("a Kerberos ticket cache of type %s cannot be read; set KRB5CCNAME to a file and %s", kind, advice)
	}
	tickets, err := credentials.LoadCCache(name)
	if err != nil {
		return nil, errkind.AccessDenied.Errorf("no Kerberos ticket (%v); %s", err, advice)
	}
	c, err := client.NewFromCCache(tickets, conf, client.DisablePAFXFAST(true))
	if err != nil {
		return nil, errkind.AccessDenied.Errorf("no Kerberos ticket in %s (%v); %s", name, err, advice)
	}
	return c, nil
}

func (l *Login) loginWithKeytab(conf *config.Config) (*client.Client, error) {
	content, err := os.ReadFile(l.keytabPath)
	if err != nil {
		return nil, errkind.AccessDenied.Errorf("cannot read the keytab: %v", err)
	}
	keys := keytab.New()
	// The library's error quotes the file's bytes, which are keys.
	if keys.Unmarshal(content) != nil || len(keys.Entries) == 0 {
		return nil, errkind.AccessDenied.Errorf("%s is not a keytab", l.keytabPath)
	}
	user, realm, _ := strings.Cut(cmp.Or(l.principal, keys.Entries[0].Principal.String()), "@")
	realm = cmp.Or(realm, conf.LibDefaults.DefaultRealm)
	c := client.NewWithKeytab(user, realm, keys, conf, client.DisablePAFXFAST(true))
	if err := c.Login(); err != nil {
		return nil, ClassifyError(fmt.Errorf("the Kerberos login of %s@%s with %s failed: %w", user, realm, l.keytabPath, err))
	}
	return c, nil
}

// ClassifyError marks a failure to reach the KDC as transient, and any other Kerberos error as errkind.AccessDenied.
func ClassifyError(err error) error {
	if strings.Contains(err.Error(), krberror.NetworkingError) {
		return retry.MarkTransient(err)
	}
	return errkind.AccessDenied.Errorf("%w", err)
}

package rest

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/retry"
)

func TestRequestThatWasNotSentCannotBeApplied(t *testing.T) {
	abort := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	aborting, untrusted, closed := httptest.NewServer(abort), httptest.NewTLSServer(abort), httptest.NewServer(abort)
	defer aborting.Close()
	defer untrusted.Close()
	closed.Close()
	for name, c := range map[string]struct {
		url          string
		props        map[string]string
		mayBeApplied bool
	}{
		"connection refused":   {url: closed.URL},
		"TLS handshake failed": {url: untrusted.URL},
		"login failed":         {url: aborting.URL, props: map[string]string{"credential": "me:secret", "uri": aborting.URL}},
		"no reply":             {url: aborting.URL, mayBeApplied: true},
	} {
		client, err := newClient(t.Context(), c.props)
		require.NoError(t, err)
		_, err = client.sendRequest(t.Context(), request{method: http.MethodDelete, url: c.url})
		require.True(t, retry.IsTransient(err), "%s: %v", name, err)
		require.Equal(t, c.mayBeApplied, mayBeApplied(err), name)
	}
}

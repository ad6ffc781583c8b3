package rest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/test/must"
)

// newTokenClient returns a client whose OAuth2 server is serveToken, and the server's request count.
func newTokenClient(t *testing.T, serveToken http.HandlerFunc) (*client, *atomic.Int32) {
	var requestCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		assert.NoError(t, r.ParseForm())
		serveToken(w, r)
	}))
	t.Cleanup(server.Close)
	props := map[string]string{"uri": server.URL, "credential": "me:hunter2&", "scope": "a b", "audience": "lake"}
	return must.Get(newClient(t.Context(), props)), &requestCount
}

func TestTokenIsRequestedWithFormCredentialsAndRenewedBeforeExpiry(t *testing.T) {
	c, requestCount := newTokenClient(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, url.Values{
			"grant_type": {"client_credentials"}, "client_id": {"me"}, "client_secret": {"hunter2&"}, "scope": {"a b"}, "audience": {"lake"},
		}, r.PostForm)
		assert.Empty(t, r.Header.Get("Authorization"))
		assert.Equal(t, "icefs", r.UserAgent())
		assert.Equal(t, "application/json", r.Header.Get("Accept"))
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, `{"access_token": "token", "expires_in": 3600}`)
	})
	for range 2 {
		require.Equal(t, "token", must.Get(c.tokens.getToken(t.Context(), c, "")))
	}
	require.EqualValues(t, 1, requestCount.Load())
	require.NotZero(t, c.tokens.renewAt)

	c.tokens.renewAt = time.Unix(1, 0)
	must.Get(c.tokens.getToken(t.Context(), c, ""))
	require.EqualValues(t, 2, requestCount.Load())
}

func TestTokenErrorsAreClassifiedAndQuoteNoSecret(t *testing.T) {
	for status, expectedKind := range map[int]errkind.Kind{
		http.StatusOK: "", http.StatusFound: errkind.AccessDenied, http.StatusNotFound: errkind.AccessDenied, http.StatusServiceUnavailable: "",
	} {
		c, requestCount := newTokenClient(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/redirected")
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"error": "invalid_client", "error_description": %q}`, r.PostForm.Encode())
		})
		_, err := c.tokens.getToken(t.Context(), c, "")
		require.Error(t, err)
		require.NotContains(t, err.Error(), "hunter2")
		require.Equal(t, expectedKind, errkind.GetKind(err), err)
		require.Equal(t, status == http.StatusServiceUnavailable, retry.IsTransient(err), err)
		require.False(t, mayBeApplied(err), err)
		require.EqualValues(t, 1, requestCount.Load())
	}
}

func TestTokenRequestEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c, _ := newTokenClient(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := c.tokens.getToken(ctx, c, "")
	require.ErrorContains(t, err, context.Canceled.Error())
}

package backends

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/storage"
)

func newFakeS3Fixture(t *testing.T, maxRetryDuration string) (*fakeS3, storageFixture) {
	fake := newFakeS3(t)
	config := fake.getConfig()
	config.Properties[retry.MaxRetryDurationProperty] = maxRetryDuration
	return fake, storageFixture{T: t, Storage: storage.New(config.Properties, nil), ctx: t.Context(), root: config.Warehouse}
}

// abortConnection ends a handler by dropping its connection.
func abortConnection() { panic(http.ErrAbortHandler) }

func TestStoreWithoutConditionalPutIsRejected(t *testing.T) {
	for name, intercept := range map[string]func(http.ResponseWriter, *http.Request, http.HandlerFunc){
		"ignores it": func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			r.Header.Del("If-None-Match")
			serve(w, r)
		},
		"rejects it": func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
			w.WriteHeader(http.StatusNotImplemented)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake, s := newFakeS3Fixture(t, "1m")
			fake.setIntercept(intercept)
			expectError(t, s.Publish(s.ctx, s.getLocation("v1"), []byte("ours")), errkind.NotPermitted)
			expectEqual(t, fake.listKeys(), nil)
		})
	}
}

func TestLostPublishResponseIsResolved(t *testing.T) {
	for name, c := range map[string]struct {
		stored   string // what the store holds when the connection drops
		expected error
	}{
		"applied":                      {"ours", nil},
		"not applied":                  {"", nil},
		"another writer's was applied": {"theirs", fs.ErrExist},
	} {
		t.Run(name, func(t *testing.T) {
			fake, s := newFakeS3Fixture(t, "1m")
			var dropped atomic.Bool
			fake.setIntercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
				if strings.HasSuffix(r.URL.Path, "/v1") && !dropped.Swap(true) {
					if c.stored != "" {
						serve(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, r.URL.Path, strings.NewReader(c.stored)))
					}
					abortConnection()
				}
				serve(w, r)
			})
			err := s.Publish(s.ctx, s.getLocation("v1"), []byte("ours"))
			if expectError(t, err, c.expected); errkind.GetKind(err) != "" {
				t.Fatalf("the resolved error is %v", err)
			}
			if err == nil {
				s.expectContent(s.getLocation("v1"), []byte("ours"))
			}
		})
	}
}

func TestAppliedPublishThatTimesOutIsResolved(t *testing.T) {
	fake := newFakeS3(t)
	config := fake.getConfig()
	config.Properties[retry.TimeoutProperty], config.Properties[retry.MaxRetryDurationProperty] = "300ms", "5m"
	var isDelayed atomic.Bool
	fake.setIntercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if serve(w, r); strings.HasSuffix(r.URL.Path, "/v1") && !isDelayed.Swap(true) {
			<-r.Context().Done()
		}
	})
	require.NoError(t, storage.New(config.Properties, nil).Publish(t.Context(), "s3://bucket/v1", []byte("ours")))
}

func TestPublishIsUnknownWhileStoreIsUnavailable(t *testing.T) {
	fake, s := newFakeS3Fixture(t, "1ms")
	require.NoError(t, s.Publish(s.ctx, s.getLocation("v1"), []byte("first")))
	fake.setIntercept(func(http.ResponseWriter, *http.Request, http.HandlerFunc) { abortConnection() })
	expectError(t, s.Publish(s.ctx, s.getLocation("v2"), []byte("second")), errkind.CommitStateUnknown)
	fake.setIntercept(nil)
	require.NoError(t, s.Publish(s.ctx, s.getLocation("v2"), []byte("second")))
}

func TestFailedUploadIsAnErrorAndLeavesNoObject(t *testing.T) {
	fake, s := newFakeS3Fixture(t, "1ms")
	fake.setIntercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if serve(w, r); r.Method == http.MethodPut {
			abortConnection()
		}
	})
	w, err := s.Create(s.ctx, s.getLocation("data"))
	require.NoError(t, err)
	_, err = w.Write(generateBytes(1 << 20))
	if require.NoError(t, err); w.Close() == nil {
		t.Fatal("Close succeeded")
	}
	expectEqual(t, fake.listKeys(), nil)
}

func TestThrottledRequestsAreRepeated(t *testing.T) {
	fake, s := newFakeS3Fixture(t, "1m")
	var requests atomic.Int32
	fake.setIntercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if requests.Add(1) <= 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprint(w, "<Error><Code>SlowDown</Code></Error>")
			return
		}
		serve(w, r)
	})
	s.writeFile(s.getLocation("data"), generateBytes(1000))
	s.expectContent(s.getLocation("data"), generateBytes(1000))
}

package backends

import (
	"bytes"
	"encoding/xml"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"icefs/tableformat/catalog"
)

// fakeS3 provides what the server of test/interop does not: S3's flat key space, and fault injection.
type fakeS3 struct {
	server *httptest.Server

	mu      sync.Mutex
	objects map[string]fakeObject
	// intercept may answer a request itself, or change it and call serve.
	intercept func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc)
}

type fakeObject struct {
	content  []byte
	modified time.Time
	etag     string
}

func newFakeS3(t *testing.T) *fakeS3 {
	s := &fakeS3{objects: map[string]fakeObject{}}
	s.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		intercept := s.intercept
		s.mu.Unlock()
		if intercept == nil {
			s.serve(w, r)
		} else {
			intercept(w, r, s.serve)
		}
	}))
	t.Cleanup(s.server.Close)
	return s
}

func (s *fakeS3) getConfig() catalog.Config {
	return catalog.Config{Warehouse: "s3://bucket/warehouse", Properties: map[string]string{
		"s3.endpoint": s.server.URL, "s3.access-key-id": "fake", "s3.secret-access-key": "fake-secret",
	}}
}

func (s *fakeS3) setIntercept(intercept func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

func (s *fakeS3) listKeys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.objects))
}

func (s *fakeS3) serve(w http.ResponseWriter, r *http.Request) {
	content, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	if r.URL.Query().Has("list-type") {
		s.serveList(w, r.URL.Query().Get("prefix"), r.URL.Query().Get("continuation-token"))
		return
	}
	key := strings.TrimPrefix(r.URL.Path, "/bucket/")
	s.mu.Lock()
	defer s.mu.Unlock()
	switch object, exists := s.objects[key]; {
	case r.Method == http.MethodPut && exists && r.Header.Get("If-None-Match") == "*":
		w.WriteHeader(http.StatusPreconditionFailed)
	case r.Method == http.MethodPut:
		s.objects[key] = fakeObject{content, time.Now(), `"` + newUniqueName() + `"`}
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
	case !exists:
		w.WriteHeader(http.StatusNotFound)
	default:
		w.Header().Set("ETag", object.etag)
		http.ServeContent(w, r, "", object.modified, bytes.NewReader(object.content))
	}
}

// serveList gives pages of three, so that every listing of some length needs several.
func (s *fakeS3) serveList(w http.ResponseWriter, prefix, after string) {
	type object struct {
		Key, ETag    string
		Size         int
		LastModified time.Time
	}
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []object
		CommonPrefixes        []struct{ Prefix string }
		IsTruncated           bool
		NextContinuationToken string
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		rest, below := strings.CutPrefix(key, prefix)
		name := prefix + strings.SplitAfter(rest, "/")[0]
		if !below || name <= after {
			continue
		}
		if page.IsTruncated = len(page.Contents)+len(page.CommonPrefixes) == 3; page.IsTruncated {
			break
		}
		if after, page.NextContinuationToken = name, name; strings.Contains(rest, "/") {
			page.CommonPrefixes = append(page.CommonPrefixes, struct{ Prefix string }{name})
		} else {
			page.Contents = append(page.Contents, object{key, s.objects[key].etag, len(s.objects[key].content), s.objects[key].modified.UTC()})
		}
	}
	_ = xml.NewEncoder(w).Encode(page)
}

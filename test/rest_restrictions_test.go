package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/test/mounttest"
	"icefs/test/must"
)

// restrictingCatalog serves the table db.t. As Java's server does, it derives the ETag from the metadata alone.
type restrictingCatalog struct {
	url string
	// loadFields are extra JSON members of the loadTable response.
	loadFields    atomic.Pointer[string]
	mutationCount atomic.Int64
}

func startRestrictingCatalog(t *testing.T, metadataFile, config string) *restrictingCatalog {
	c := &restrictingCatalog{}
	c.loadFields.Store(new(""))
	metadata := must.Get(os.ReadFile(metadataFile))
	replies := map[string]string{"/v1/config": config, "/v1/namespaces": `{"namespaces": [["db"]]}`, "/v1/namespaces/db": `{}`}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet:
			c.mutationCount.Add(1)
			w.WriteHeader(http.StatusBadRequest)
		case replies[r.URL.Path] != "":
			fmt.Fprint(w, replies[r.URL.Path])
		case r.URL.Path != "/v1/namespaces/db/tables/t":
			w.WriteHeader(http.StatusNotFound)
		case r.Header.Get("If-None-Match") == `"1"`:
			w.WriteHeader(http.StatusNotModified)
		default:
			w.Header().Set("ETag", `"1"`)
			fmt.Fprintf(w, `{%s "metadata-location": %q, "metadata": %s}`, *c.loadFields.Load(), metadataFile, metadata)
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func TestRestrictedRESTTableIsRefusedEverywhere(t *testing.T) {
	binary := mounttest.RequireFUSE(t)
	runScript := func(directory, script string) (string, error) {
		command := exec.Command("bash", "-c", script)
		command.Dir, command.Env = directory, append(os.Environ(), "ICEFS="+binary, "LC_ALL=C")
		output, err := command.CombinedOutput()
		return string(output), err
	}
	source := mounttest.New(t)
	output, err := runScript(source.MountPoint, `mkdir db && echo 'create table t (k int, s string) partitioned by (k)' >db/.ctl && printf 'k,s\n1,classified\n' >db/t/a.csv`)
	require.NoError(t, err, output)
	metadataFile := filepath.Join(source.Warehouse, "db/t/metadata/v2.metadata.json")
	dataFile := filepath.Base(must.Get(filepath.Glob(filepath.Join(source.MountPoint, "db/t/k=1/*.parquet")))[0])
	readCommands := []string{
		"ls db/t", "ls db/t/k=1", "cat db/t/k=1/" + dataFile, "cat db/t@stored/k=1/" + dataFile, "cat db/t@main/k=1/" + dataFile,
		"cat db/t/.rows.csv", "cat db/t/.meta/files.csv", "cat db/t/.meta/partitions.csv", "cat db/t/.meta/metadata.json", "$ICEFS cat db/t",
	}
	writeCommands := []string{
		"$ICEFS ctl db/t compact", "$ICEFS ctl db/t 'delete k=1'", "echo truncate >db/t/.ctl", "echo 2,x >db/t/b.csv",
		"$ICEFS ctl db 'drop table t purge'",
	}
	requireReadable := func(m *mounttest.Mount) {
		t.Helper()
		for _, script := range readCommands {
			output, err := runScript(m.MountPoint, script)
			require.NoError(t, err, "%s: %s", script, output)
		}
	}
	requireRefused := func(m *mounttest.Mount, cause string) {
		t.Helper()
		for _, script := range append(readCommands, writeCommands...) {
			output, err := runScript(m.MountPoint, script)
			require.Error(t, err, "%s: %s", script, output)
			require.NotContains(t, output, "classified")
			require.True(t, strings.Contains(output, cause) || strings.Contains(strings.ToLower(output), "permission denied"), "%s: %s", script, output)
		}
		require.Contains(t, string(must.Get(os.ReadFile(filepath.Join(m.MountPoint, ".meta/log")))), cause)
	}

	catalog := startRestrictingCatalog(t, metadataFile, `{}`)
	m := mounttest.New(t, "--catalog", catalog.url, "--refresh", "0s")
	for _, c := range []struct{ unrestricted, restricted, cause string }{
		{`"read-restrictions": {},`, `"read-restrictions": {"required-row-filter": false},`, "required-row-filter"},
		{`"read-restrictions": {"required-column-projections": [], "required-row-filter": true},`,
			`"read-restrictions": {"required-column-projections": [{"field-id": 2, "action": "show-last-4"}]},`, "required-column-projections"},
		{`"read-restrictions": null,`, `"read-restrictions": {"future-kind": {"a": 1}},`, "future-kind"},
		{`"config": {"scan-planning-mode": "client"},`, `"config": {"scan-planning-mode": "server"},`, "scan-planning-mode"},
	} {
		catalog.loadFields.Store(&c.unrestricted)
		requireReadable(m)
		// A process inside the table looks up no parent directory, and the kernel has cached the file's name.
		partitionDir := must.Get(os.OpenRoot(filepath.Join(m.MountPoint, "db/t/k=1")))
		must.Get(partitionDir.ReadFile(dataFile))
		catalog.loadFields.Store(&c.restricted)
		_, err := partitionDir.ReadFile(dataFile)
		partitionDir.Close()
		require.ErrorIs(t, err, os.ErrPermission)
		requireRefused(m, c.cause)
	}
	require.Zero(t, catalog.mutationCount.Load())

	catalog = startRestrictingCatalog(t, metadataFile, `{"overrides": {"scan-planning-mode": "server"}}`)
	m = mounttest.New(t, "--catalog", catalog.url, "--refresh", "0s")
	requireRefused(m, "scan-planning-mode")
	catalog.loadFields.Store(new(`"config": {"scan-planning-mode": "client"},`))
	requireReadable(m)
}

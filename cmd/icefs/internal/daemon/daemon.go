// Package daemon runs the process that serves a mount.
//
// [StartInBackground] executes this program again, detached, and [ServeInForeground] stays in this process.
// Both end in serve, which locks the state directory, opens the cache, the catalog and the VFS, mounts,
// reports readiness, and closes everything in reverse order after an unmount or a signal.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"icefs/cache"
	_ "icefs/cmd/icefs/internal/daemon/memory" // tunes the garbage collector
	"icefs/cmd/icefs/internal/mountpoint"
	"icefs/fusefs"
	"icefs/fusefs/vfs"
	"icefs/tableformat"
	_ "icefs/tableformat/backends" // remote stores and catalogs
	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/catalog"
)

// Version is the release of icefs.
const Version = "0.1.0"

type daemon struct {
	options *Options
	fs      *vfs.FS
	server  *fusefs.Server
	// device distinguishes this mount from a later one at the same mount point.
	device string
	// closers release what start opened, in reverse order.
	closers []func() error
}

// ServeInForeground logs to standard error, and returns after the unmount.
func ServeInForeground(options *Options) error {
	return serve(options, func(string) (io.Writer, error) { return os.Stderr, nil }, func() error {
		if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
			return fmt.Errorf("cannot notify systemd: %w", err)
		}
		return nil
	})
}

func serve(options *Options, openLog func(stateDir string) (io.Writer, error), reportReady func() error) (err error) {
	cpu.RaiseGOMAXPROCS()
	signal.Ignore(syscall.SIGPIPE)
	ctx, restoreSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	// A second signal terminates the process immediately, which is as safe as a crash.
	context.AfterFunc(ctx, restoreSignals)

	if err := errors.Join(stateHome.createDirectory(options.StateDir), cacheHome.createDirectory(options.CacheDir)); err != nil {
		return err
	}
	if err := lockStateDir(options.StateDir, options.MountPoint); err != nil {
		return err
	}
	if err := mountpoint.Prepare(options.MountPoint); err != nil {
		return err
	}
	log, err := openLog(options.StateDir)
	if err != nil {
		return err
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))

	d := &daemon{options: options}
	defer func() {
		for _, closer := range slices.Backward(d.closers) {
			err = errors.Join(err, closer())
		}
	}()
	if err := d.start(ctx, log); err != nil {
		return err
	}
	slog.Info("mounted", "warehouse", redact.URIs(options.Warehouse), "catalog", redact.URIs(options.Catalog),
		"mount_point", options.MountPoint, "version", Version, "pid", os.Getpid())
	defer slog.Info("unmounted", "mount_point", options.MountPoint)

	unmounted := make(chan struct{})
	go func() {
		d.server.Wait()
		close(unmounted)
	}()
	if err = reportReady(); err == nil {
		select {
		case <-unmounted:
			return nil
		case <-ctx.Done():
		}
	}
	return errors.Join(err, d.stop(unmounted))
}

func (d *daemon) start(ctx context.Context, log io.Writer) error {
	o := d.options
	if err := d.startCPUProfile(); err != nil {
		return err
	}
	store, err := cache.Open(o.CacheDir, o.CacheSize)
	if err != nil {
		return err
	}
	d.closers = append(d.closers, store.Close)

	tableCatalog, err := catalog.Open(ctx, catalog.Config{
		URI: o.Catalog, Warehouse: o.Warehouse, Properties: o.Properties, Cache: store, ReadOnly: o.ReadOnly,
	})
	if err != nil {
		return err
	}
	d.closers = append(d.closers, tableCatalog.Close)

	stateDir, spillDir, err := o.createWorkDirectories()
	if err != nil {
		return err
	}
	d.fs, err = vfs.New(vfs.Config{
		Warehouse: tableformat.NewWarehouse(tableCatalog, store, tableformat.WarehouseOptions{SpillDir: spillDir, ReadOnly: o.ReadOnly}),
		Cache:     store,
		Location:  redact.URIs(o.Warehouse), CatalogName: redact.URIs(o.Catalog),
		StateDir: stateDir, Version: Version, Refresh: o.Refresh,
		ReadOnly: o.ReadOnly, AllowDelete: o.AllowDelete, Log: log,
	})
	if err != nil {
		return err
	}
	d.closers = append(d.closers, d.fs.Close)

	if err := d.startMetricsServer(); err != nil {
		return err
	}
	d.server, err = fusefs.Mount(o.MountPoint, d.fs, fusefs.Options{AllowOther: o.AllowOther, NoPassthrough: o.NoPassthrough})
	if err != nil {
		return err
	}
	devices, err := mountpoint.ListDevices()
	d.device = devices[o.MountPoint]
	return err
}

func (o *Options) createWorkDirectories() (stateDir, spillDir string, err error) {
	if stateDir, err = o.getWarehouseStateDir(); err != nil {
		return "", "", err
	}
	// Existing spill files belong to inserts that a crash interrupted.
	spillDir = filepath.Join(stateDir, "spill")
	if err := os.RemoveAll(spillDir); err != nil {
		return "", "", err
	}
	return stateDir, spillDir, stateHome.createDirectory(spillDir)
}

// stop waits for the commits in flight and unmounts, even if files are open.
func (d *daemon) stop(unmounted <-chan struct{}) error {
	slog.Info("stopping", "commits_in_flight", d.fs.GetStatus().CommitsInFlight)
	_, _ = systemd.SdNotify(false, systemd.SdNotifyStopping)
	d.fs.Drain()
	if devices, _ := mountpoint.ListDevices(); d.device != "" && devices[d.options.MountPoint] == d.device {
		if err := mountpoint.Unmount(d.options.MountPoint, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("cannot unmount %s: %w", d.options.MountPoint, err)
		}
	}
	// Open files, and copies of the mount in other namespaces, can still commit. A writer whose
	// reply is lost sees a successful commit as a failure, so exit only after idlePeriod without commits.
	const idlePeriod = 500 * time.Millisecond
	for {
		d.fs.Drain()
		before := d.fs.GetStatus()
		select {
		case <-unmounted:
			return nil
		case <-time.After(idlePeriod):
		}
		if after := d.fs.GetStatus(); after.CommitsInFlight == 0 && after.Commits == before.Commits {
			return nil
		}
	}
}

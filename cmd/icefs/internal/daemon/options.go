package daemon

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"icefs/cmd/icefs/internal/mountpoint"
	"icefs/tableformat/storage"
)

// Options configures a daemon. Catalog and Properties may contain secrets.
type Options struct {
	Warehouse, MountPoint string
	Catalog               string
	Properties            map[string]string

	ReadOnly, AllowDelete, AllowOther, NoPassthrough bool

	Refresh            time.Duration
	CacheDir, StateDir string
	CacheSize          int64
	MetricsAddress     string
}

// Resolve makes the paths absolute, fills in the default directories, and rejects options that would fail or deadlock.
func (o *Options) Resolve() (err error) {
	if o.MountPoint, err = mountpoint.ResolvePath(o.MountPoint); err != nil {
		return err
	}
	if err := o.ResolveWarehouse(); err != nil {
		return err
	}
	if o.CacheDir, err = cacheHome.resolveDirectory(o.CacheDir, o.MountPoint); err != nil {
		return err
	}
	if o.StateDir, err = stateHome.resolveDirectory(o.StateDir, o.MountPoint); err != nil {
		return err
	}
	if err := o.checkNoOverlap(); err != nil {
		return err
	}
	return mountpoint.CheckRequirements(o.AllowOther)
}

// ResolveWarehouse makes a local path absolute. It keeps a file: prefix, because Hadoop resolves a bare path on HDFS.
func (o *Options) ResolveWarehouse() error {
	path, isLocal := o.getLocalWarehousePath()
	if !isLocal {
		return nil
	}
	absolute, err := filepath.Abs(path)
	o.Warehouse = strings.TrimSuffix(o.Warehouse, path) + absolute
	return err
}

func (o *Options) getLocalWarehousePath() (path string, isLocal bool) {
	scheme, host, path := storage.SplitLocation(o.Warehouse)
	// A REST catalog may identify a warehouse by name.
	isName := strings.HasPrefix(o.Catalog, "http") && !strings.Contains(o.Warehouse, "/")
	return path, scheme == "file" && host == "" && !isName
}

// checkNoOverlap prevents the daemon from accessing its own mount, which would deadlock.
func (o *Options) checkNoOverlap() error {
	if path, isLocal := o.getLocalWarehousePath(); isLocal {
		warehouse, err := mountpoint.ResolvePath(path)
		if err != nil {
			return err
		}
		if storage.IsWithin(o.MountPoint, warehouse) || storage.IsWithin(warehouse, o.MountPoint) {
			return fmt.Errorf("the warehouse %s and the mount point %s must not contain one another", warehouse, o.MountPoint)
		}
	}
	for _, dir := range []string{o.CacheDir, o.StateDir} {
		if storage.IsWithin(o.MountPoint, dir) {
			return fmt.Errorf("the mount would hide its own directory %s; choose another with --cache-dir and --state-dir", dir)
		}
	}
	return nil
}

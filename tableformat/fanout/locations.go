package fanout

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/twmb/murmur3"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
)

// LocationProviderProperty names a Java class that chooses data file locations.
const LocationProviderProperty = "write.location-provider.impl"

// locationProvider chooses data file locations as Java's two built-in providers do.
type locationProvider struct {
	root                        string
	isHashed, hasPartitionPaths bool
	// tablePath is NAMESPACE/TABLE if root is outside the table, where other tables may share it.
	tablePath string
}

func newLocationProvider(c Config) (locationProvider, error) {
	props := c.Properties
	if class := props[LocationProviderProperty]; class != "" {
		return locationProvider{}, errkind.Unsupported.Errorf("the table property %s is %q, and icefs cannot run a Java class "+
			"to choose data file locations: unset it, and use write.data.path or write.object-storage.enabled", LocationProviderProperty, class)
	}
	p := locationProvider{isHashed: strings.EqualFold(props["write.object-storage.enabled"], "true"), hasPartitionPaths: true}
	directory := props["write.data.path"]
	if p.isHashed {
		directory = cmp.Or(directory, props["write.object-storage.path"])
		p.hasPartitionPaths = strings.EqualFold(props.Get("write.object-storage.partitioned-paths", "true"), "true")
	}
	p.root = storage.ResolveWriteDirectory(c.Storage, c.Location, cmp.Or(directory, props["write.folder-storage.path"], "data"))
	// Java compares strings here, not directories.
	if !strings.HasPrefix(p.root, strings.TrimRight(c.Location, "/")) {
		_, _, name := storage.SplitLocation(c.Location)
		parent, table := path.Split(path.Clean(name))
		p.tablePath = strings.Trim(path.Join(path.Base(parent), table), "/")
	}
	return p, nil
}

// BuildLocation returns the location of a file that a Writer does not write, such as a delete file.
func (c Config) BuildLocation(partitionPath, name string) (string, error) {
	provider, err := newLocationProvider(c)
	return provider.buildLocation(partitionPath, name), err
}

// buildLocation returns the location of a file. partitionPath is empty for an unpartitioned table.
func (p locationProvider) buildLocation(partitionPath, name string) string {
	if p.hasPartitionPaths && partitionPath != "" {
		name = partitionPath + "/" + name
	}
	if !p.isHashed {
		return storage.Join(p.root, name)
	}
	bits := fmt.Sprintf("%020b", murmur3.StringSum32(name)&(1<<20-1))
	hashPath := path.Join(bits[:4], bits[4:8], bits[8:12], bits[12:])
	if p.tablePath == "" && !p.hasPartitionPaths {
		return storage.Join(p.root, hashPath+"-"+name)
	}
	return storage.Join(p.root, hashPath, p.tablePath, name)
}

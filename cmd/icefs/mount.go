package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v3"

	"icefs/cmd/icefs/internal/daemon"
	"icefs/tableformat/catalog"
)

func newMountCommand() *cli.Command {
	return &cli.Command{
		Name:      "mount",
		Usage:     "mount a warehouse",
		ArgsUsage: "WAREHOUSE MOUNTPOINT",
		Description: `WAREHOUSE is a path, or a file://, hdfs:// or s3:// location. A local warehouse
and the mount point are created if they are missing. The command returns once
the mount is ready, and a daemon keeps serving it. For example:

    icefs mount warehouse mnt
    icefs mount hdfs://mycluster/warehouse mnt --catalog thrift://master:9083
    icefs mount s3://bucket/warehouse mnt --property s3.region=eu-west-1 --read-only`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "catalog", Value: "hadoop",
				Usage: "the catalog's `URI`: hadoop, thrift://…, http(s)://…, sqlite:… or postgres://…"},
			&cli.StringSliceFlag{Name: "property", Usage: "a catalog or storage property, as `KEY=VALUE`"},
			&cli.StringFlag{Name: "property-file", TakesFile: true, Usage: "read KEY=VALUE lines from `FILE`, which keeps secrets off the command line"},
			newBoolFlag("read-only", "do not modify the warehouse"),
			newBoolFlag("allow-delete", "let rm of a data file delete its rows"),
			newBoolFlag("allow-other", "let other users read"),
			newBoolFlag("foreground", "stay in the foreground, and log to standard error"),
			newBoolFlag("no-passthrough", "serve all reads from the daemon, without FUSE passthrough"),
			&cli.DurationFlag{Name: "refresh", Value: time.Second, Usage: "the maximum `TIME` until another writer's commit is visible"},
			&cli.StringFlag{Name: "cache-dir", TakesFile: true, Usage: "keep the cache in `DIR`", DefaultText: "a subdirectory of ~/.cache/icefs"},
			&cli.StringFlag{Name: "cache-size", Value: "10GiB", Usage: "the maximum `SIZE` of cached materialized and remote files"},
			&cli.StringFlag{Name: "state-dir", TakesFile: true, Usage: "keep scratch files, load history copies and the log in `DIR`",
				DefaultText: "a subdirectory of ~/.local/state/icefs"},
			&cli.StringFlag{Name: "metrics", Usage: "serve Prometheus metrics at http://`ADDR`/metrics"},
		},
		DisableSliceFlagSeparator: true, // a property may contain commas
		Action:                    requireArguments(2, 2, runMount),
	}
}

func runMount(_ context.Context, c *cli.Command) error {
	options, err := parseMountOptions(c)
	if err != nil {
		return err
	}
	if err := options.Resolve(); err != nil {
		return err
	}
	if ignored := catalog.ListIgnoredProperties(options.Properties); len(ignored) > 0 {
		fmt.Fprintf(os.Stderr, "icefs: warning: these properties have no effect: %q\n", ignored)
	}
	if c.Bool("foreground") {
		return daemon.ServeInForeground(options)
	}
	return daemon.StartInBackground(options)
}

func parseMountOptions(c *cli.Command) (*daemon.Options, error) {
	size, err := humanize.ParseBytes(c.String("cache-size"))
	if err != nil || size == 0 || size > math.MaxInt64 {
		return nil, newUsageError("mount", "--cache-size must be a size such as 500MiB or 10GiB, not %q", c.String("cache-size"))
	}
	if c.Duration("refresh") < 0 {
		return nil, newUsageError("mount", "--refresh cannot be negative: %s", c.Duration("refresh"))
	}
	properties, err := readProperties(c.String("property-file"), c.StringSlice("property"))
	return &daemon.Options{
		Warehouse: c.Args().Get(0), MountPoint: c.Args().Get(1),
		Catalog: c.String("catalog"), Properties: properties,
		ReadOnly: c.Bool("read-only"), AllowDelete: c.Bool("allow-delete"),
		AllowOther: c.Bool("allow-other"), NoPassthrough: c.Bool("no-passthrough"),
		Refresh:  c.Duration("refresh"),
		CacheDir: c.String("cache-dir"), StateDir: c.String("state-dir"), CacheSize: int64(size),
		MetricsAddress: c.String("metrics"),
	}, err
}

// readProperties merges file and pairs; pairs take precedence. Its errors quote neither, because they may contain secrets.
func readProperties(file string, pairs []string) (map[string]string, error) {
	properties := map[string]string{}
	if file != "" {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--property-file: %w", err)
		}
		for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			key, value, ok := strings.Cut(line, "=")
			if !ok || key == "" {
				return nil, fmt.Errorf("line %d of %s is not KEY=VALUE", i+1, file)
			}
			properties[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, newUsageError("mount", "--property takes KEY=VALUE")
		}
		properties[key] = value
	}
	return properties, nil
}

package main

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/urfave/cli/v3"

	"icefs/cmd/icefs/internal/client"
	"icefs/fusefs/ingest"
	"icefs/fusefs/loader"
	"icefs/tableformat/format/text"
	"icefs/tableformat/input"
)

const loadFormatNames = "csv, tsv, jsonl, json, parquet, orc or avro"

func newLoadCommand() *cli.Command {
	return &cli.Command{
		Name:      "load",
		Usage:     "insert, upsert or overwrite with files, in one commit",
		ArgsUsage: "DIR SOURCE…",
		Description: `Loads all sources into the table or key=value directory DIR, or none of them. A
source is a file, a directory, whose key=value names give column values, or - for
standard input. An insert skips a file whose name and content are in the load
history of DIR. If such a file has grown, only its new rows are inserted.
For example:

    icefs load mnt/db/t january.csv february.csv.gz
    icefs load mnt/db/t export/ --create --partition-by 'loc, days(ts)'
    icefs load mnt/db/t today.csv --dry-run
    icefs load mnt/db/t today.csv --max-errors 10 --rejects rejects.csv
    icefs load mnt/db/t corrections.parquet --upsert --key id
    icefs load mnt/db/t march.csv --overwrite-where "month = '2024-03'"
    gunzip < dump.gz | icefs load mnt/db/t - --format tsv --option null=NA`,
		Flags: []cli.Flag{
			newBoolFlag("upsert", "replace the rows that have the key of a new row, and insert the others"),
			&cli.StringFlag{Name: "key", Usage: "the key of --upsert or --create, as comma-separated `COLUMNS`"},
			newBoolFlag("overwrite", "replace the partitions that the sources have rows for"),
			newBoolFlag("overwrite-all", "replace all rows of DIR"),
			&cli.StringFlag{Name: "overwrite-where", Usage: "replace the rows that match `PREDICATE`, which all new rows must match"},
			newBoolFlag("force", "also insert files that are in the load history"),
			&cli.StringFlag{Name: "format", Usage: "the `FORMAT` of - and of names without one: " + loadFormatNames},
			&cli.StringSliceFlag{Name: "option", Usage: "an icefs.csv.* or icefs.timezone setting for this load, as `KEY=VALUE`"},
			newBoolFlag("dry-run", "commit nothing, and print the schema, the row count and the invalid rows"),
			&cli.Int64Flag{Name: "max-errors", Usage: "load the valid rows if at most `N` are invalid; needs --rejects", HideDefault: true},
			&cli.StringFlag{Name: "rejects", Usage: "append the invalid rows to `FILE`; needs --max-errors"},
			newBoolFlag("merge-schema", "add new columns and widen types in the same commit"),
			newBoolFlag("create", "create the table if it is missing, with types from all sources"),
			&cli.StringFlag{Name: "partition-by", Usage: "the partition `FIELDS` for --create, instead of the keys in the paths"},
		},
		DisableSliceFlagSeparator: true, // an option's value may be a comma
		Action:                    requireArguments(2, math.MaxInt, runLoad),
	}
}

func runLoad(ctx context.Context, c *cli.Command) (err error) {
	if err := checkLoadFlags(c); err != nil {
		return err
	}
	options := client.LoadOptions{
		Dir: c.Args().First(), Sources: c.Args().Tail(), Format: strings.ToLower(c.String("format")), RejectsPath: c.String("rejects"),
		Request: loader.Request{
			Where: c.String("overwrite-where"), MergesSchema: c.Bool("merge-schema"), IsForced: c.Bool("force"), IsDryRun: c.Bool("dry-run"),
			MaxErrors: c.Int64("max-errors"), CreatesTable: c.Bool("create"), PartitionBy: c.String("partition-by"),
		},
	}
	switch {
	case c.Bool("upsert"):
		options.Mode = ingest.ModeUpsert
	case c.Bool("overwrite"):
		options.Mode = ingest.ModeOverwrite
	case c.Bool("overwrite-all") || c.IsSet("overwrite-where"):
		options.Mode = ingest.ModeOverwriteAll
	}
	if c.IsSet("key") {
		for name := range strings.SplitSeq(c.String("key"), ",") {
			options.KeyColumns = append(options.KeyColumns, strings.TrimSpace(name))
		}
	}
	if options.Settings, err = parseLoadSettings(c.StringSlice("option")); err != nil {
		return err
	}
	return client.Load(ctx, c.Writer, options)
}

func checkLoadFlags(c *cli.Command) error {
	// An empty value, as from an unset variable, must not turn --overwrite-where into --overwrite-all.
	for _, name := range []string{"key", "overwrite-where", "format", "rejects", "partition-by"} {
		if c.IsSet(name) && strings.TrimSpace(c.String(name)) == "" {
			return newUsageError(c.Name, "--%s needs a value", name)
		}
	}
	modes := slices.DeleteFunc([]string{"upsert", "overwrite", "overwrite-all", "overwrite-where"}, func(name string) bool {
		return !c.IsSet(name) || c.Value(name) == false
	})
	sources := c.Args().Tail()
	_, isFormat := input.ParseFormat(c.String("format"))
	switch stdinIndex := slices.Index(sources, client.StandardInputPath); {
	case len(modes) > 1:
		return newUsageError(c.Name, "pass --%s or --%s, not both", modes[0], modes[1])
	case c.IsSet("key") && !c.Bool("upsert") && !c.Bool("create"):
		return newUsageError(c.Name, "--key needs --upsert or --create")
	case c.IsSet("partition-by") && !c.Bool("create"):
		return newUsageError(c.Name, "--partition-by needs --create")
	case c.IsSet("max-errors") != c.IsSet("rejects"):
		return newUsageError(c.Name, "pass --max-errors and --rejects together, so that no row is dropped without a record")
	case c.Int64("max-errors") < 0:
		return newUsageError(c.Name, "--max-errors must not be negative")
	case c.IsSet("format") && !isFormat:
		return newUsageError(c.Name, "--format must be %s, not %q", loadFormatNames, c.String("format"))
	case stdinIndex >= 0 && slices.Contains(sources[stdinIndex+1:], client.StandardInputPath):
		return newUsageError(c.Name, "standard input can be read only once, so pass - once")
	}
	return nil
}

// parseLoadSettings accepts each key with or without its prefix: null, csv.null or icefs.csv.null.
func parseLoadSettings(options []string) (iceberg.Properties, error) {
	settings := iceberg.Properties{}
	for _, option := range options {
		name, value, hasValue := strings.Cut(option, "=")
		key := "icefs." + strings.TrimPrefix(name, "icefs.")
		if !text.IsSetting(key) {
			key = "icefs.csv." + name
		}
		earlier, isRepeated := settings[key]
		switch {
		case !hasValue:
			return nil, newUsageError("load", "--option must be KEY=VALUE, not %q", option)
		case isRepeated && key != text.PropertyNull:
			return nil, newUsageError("load", "--option %s is repeated, which only null may be", name)
		case isRepeated:
			value = text.JoinNullValues([]string{earlier, value})
		}
		settings[key] = value
	}
	if _, err := text.ParseSettings(settings); err != nil {
		return nil, newUsageError("load", "--option: %v", err)
	}
	return settings, nil
}

package main

import (
	"context"
	"encoding/csv"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v3"

	"icefs/cmd/icefs/internal/client"
	"icefs/fusefs/vfs"
)

func newCatCommand() *cli.Command {
	return &cli.Command{
		Name:      "cat",
		Usage:     "print the rows of a table or partition directory",
		ArgsUsage: "DIR",
		Description: `Streams the rows of one snapshot, of any size, without using the cache. For example:

    icefs cat mnt/db/t > t.csv
    icefs cat mnt/db/t@v1/loc=beijing --format jsonl | jq .id
    icefs cat mnt/db/t --where "ts >= '2021-01-01' and loc in ('beijing', 'wuhan')" --columns id,ts --limit 10`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "where", Usage: "print only the rows that match the SQL `PREDICATE`", OnlyOnce: true},
			&cli.StringFlag{Name: "columns", Usage: "print only these comma-separated `COLUMNS`, in this order", OnlyOnce: true},
			&cli.Int64Flag{Name: "limit", Usage: "stop after `N` rows", HideDefault: true, Config: cli.IntegerConfig{Base: 10}},
			newBoolFlag("no-header", "omit the line of column names"),
			&cli.StringFlag{Name: "format", Value: "csv", Usage: "the `FORMAT` of the rows: csv, tsv or jsonl"},
		},
		Action: requireArguments(1, 1, func(_ context.Context, c *cli.Command) error {
			query, err := parseCatFlags(c)
			if err != nil {
				return err
			}
			return client.PrintRows(os.Stdout, c.Args().First(), c.String("format"), query)
		}),
	}
}

func parseCatFlags(c *cli.Command) (vfs.Query, error) {
	query := vfs.Query{Where: c.String("where"), NoHeader: c.Bool("no-header")}
	switch format := c.String("format"); {
	case format != "csv" && format != "tsv" && format != "jsonl":
		return query, newUsageError("cat", "--format must be csv, tsv or jsonl, not %q", format)
	case c.IsSet("where") && strings.TrimSpace(query.Where) == "": // An unset shell variable must not select all rows.
		return query, newUsageError("cat", "--where needs a predicate")
	case !utf8.ValidString(query.Where) || !utf8.ValidString(c.String("columns")):
		return query, newUsageError("cat", "--where and --columns must be UTF-8 text")
	case c.Int64("limit") < 0:
		return query, newUsageError("cat", "--limit must be 0 or more, not %d", c.Int64("limit"))
	}
	if c.IsSet("limit") {
		query.Limit = new(c.Int64("limit"))
	}
	if c.IsSet("columns") {
		reader := csv.NewReader(strings.NewReader(c.String("columns")))
		reader.TrimLeadingSpace = true
		records, err := reader.ReadAll()
		if err != nil || len(records) != 1 {
			return query, newUsageError("cat", `--columns must be one line of CSV, such as id,name,"city, state"`)
		}
		query.Columns = records[0]
	}
	return query, nil
}

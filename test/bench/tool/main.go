// Command tool is the Go side of the benchmark: it generates tables of many files,
// and times the Go libraries that icefs is compared with. It prints the elapsed
// seconds and the command's result, as JSON.
//
//	tool many-files WAREHOUSE FILES PARTITIONS
//	tool plan-files METADATA
//	tool read-hdfs LOCATION...
//	tool read-s3 ENDPOINT ACCESS_KEY SECRET_KEY LOCATION...
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"icefs/tableformat/catalog"
	"icefs/test/bench/manyfiles"
)

var commands = map[string]func(ctx context.Context, args []string) (result string, err error){
	"many-files": generateManyFiles, "plan-files": planFiles, "read-hdfs": readHDFS, "read-s3": readS3,
}

func main() {
	if len(os.Args) < 3 || commands[os.Args[1]] == nil {
		log.Fatal("this program is run by test/bench/run")
	}
	startTime := time.Now()
	result, err := commands[os.Args[1]](context.Background(), os.Args[2:])
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(struct {
			Seconds float64 `json:"seconds"`
			Result  string  `json:"result"`
		}{time.Since(startTime).Seconds(), result})
	}
	if err != nil {
		log.Fatal(err)
	}
}

func generateManyFiles(ctx context.Context, args []string) (string, error) {
	fileCount, filesErr := strconv.Atoi(args[1])
	partitionCount, partitionsErr := strconv.Atoi(args[2])
	if err := errors.Join(filesErr, partitionsErr); err != nil {
		return "", err
	}
	size := manyfiles.TableSize{FileCount: fileCount, PartitionCount: partitionCount, FilesPerManifest: 5000}
	return manyfiles.GenerateTable(ctx, args[0], catalog.Name{"db", "t"}, size)
}

func planFiles(ctx context.Context, args []string) (string, error) {
	t, err := table.NewFromLocation(ctx, []string{"db", "t"}, args[0], icebergio.LoadFSFunc(nil, args[0]), nil)
	if err != nil {
		return "", err
	}
	tasks, err := t.Scan().PlanFiles(ctx)
	return strconv.Itoa(len(tasks)), err
}

func readHDFS(_ context.Context, locations []string) (string, error) {
	conf, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return "", err
	}
	options := hdfs.ClientOptionsFromConf(conf)
	nameService, _ := splitLocation(locations[0])
	options.Addresses = conf.NamenodesForNameservice(nameService)
	options.User = os.Getenv("HADOOP_USER_NAME")
	client, err := hdfs.NewClient(options)
	if err != nil {
		return "", err
	}
	return readFiles(locations, func(_, path string) (io.ReadCloser, error) { return client.Open("/" + path) })
}

func readS3(ctx context.Context, args []string) (string, error) {
	client := s3.New(s3.Options{
		BaseEndpoint: &args[0], Region: "us-east-1", UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(args[1], args[2], ""),
	})
	return readFiles(args[3:], func(bucket, key string) (io.ReadCloser, error) {
		object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: &key})
		if err != nil {
			return nil, err
		}
		return object.Body, nil
	})
}

func splitLocation(location string) (authority, path string) {
	_, rest, _ := strings.Cut(location, "://")
	authority, path, _ = strings.Cut(rest, "/")
	return authority, path
}

// readFiles reads each location sequentially, as cat does, and returns the total byte count.
func readFiles(locations []string, open func(authority, path string) (io.ReadCloser, error)) (string, error) {
	buffer := make([]byte, 128<<10)
	var totalBytes int64
	for _, location := range locations {
		file, err := open(splitLocation(location))
		if err != nil {
			return "", err
		}
		// Discard's own ReadFrom would read 8 KiB at a time.
		n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, file, buffer)
		if err := errors.Join(err, file.Close()); err != nil {
			return "", err
		}
		totalBytes += n
	}
	return strconv.FormatInt(totalBytes, 10), nil
}

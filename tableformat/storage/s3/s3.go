// Package s3 serves s3://, s3a:// and s3n:// locations on Amazon S3 and compatible
// stores. Import it for its side effect.
//
// A directory is a prefix that some key has. An empty one is a key that ends in a
// slash, as Hadoop's S3A makes it.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/storage"
)

func init() { storage.Register(openBucket, "s3", "s3a", "s3n") }

func toKey(name string) *string { return aws.String(strings.TrimPrefix(name, "/")) }

// toPrefix is empty for the root of the bucket.
func toPrefix(dir string) *string { return toKey(strings.TrimSuffix(dir, "/") + "/") }

func (b *bucket) Read(ctx context.Context, w io.Writer, name string, offset, length int64) error {
	in := &s3.GetObjectInput{Bucket: b.name, Key: toKey(name)}
	if length >= 0 {
		in.Range = aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	}
	out, err := sendRequest(ctx, b, (*s3.Client).GetObject, in)
	if err != nil {
		return err
	}
	defer out.Body.Close()
	if length >= 0 && (out.ContentLength != nil && *out.ContentLength != length || offset > 0 && out.ContentRange == nil) {
		return fmt.Errorf("requested %d bytes at offset %d and received %d: the file is shorter than the table's metadata says, or the store ignores ranges",
			length, offset, aws.ToInt64(out.ContentLength))
	}
	if _, err = io.Copy(w, out.Body); err != nil {
		return retry.MarkTransient(errors.New(err.Error()))
	}
	return nil
}

func (b *bucket) statFile(ctx context.Context, name string) (storage.FileInfo, error) {
	if strings.HasSuffix(name, "/") {
		return storage.FileInfo{}, fs.ErrNotExist
	}
	out, err := sendRequest(ctx, b, (*s3.Client).HeadObject, &s3.HeadObjectInput{Bucket: b.name, Key: toKey(name)})
	if err != nil {
		return storage.FileInfo{}, err
	}
	return newInfo(path.Base(name), out.ContentLength, out.LastModified, out.ETag), nil
}

// newInfo truncates the time to seconds, so that results of ListObjectsV2 (milliseconds) and HeadObject compare equal.
func newInfo(name string, size *int64, modified *time.Time, etag *string) storage.FileInfo {
	name, isDir := strings.CutSuffix(name, "/")
	return storage.FileInfo{Name: name, IsDir: isDir, Size: aws.ToInt64(size),
		ModTime: aws.ToTime(modified).Truncate(time.Second), Tag: strings.Trim(aws.ToString(etag), `"`)}
}

// probeDirectory reports whether a directory exists and whether it has entries.
func (b *bucket) probeDirectory(ctx context.Context, dir string) (exists, hasEntries bool, err error) {
	prefix := toPrefix(dir)
	out, err := sendRequest(ctx, b, (*s3.Client).ListObjectsV2,
		&s3.ListObjectsV2Input{Bucket: b.name, Prefix: prefix, Delimiter: aws.String("/"), MaxKeys: aws.Int32(2)})
	if err != nil {
		return false, false, err
	}
	entries, hasMarker := parseListPage(out, *prefix)
	return hasMarker || len(entries) > 0 || *prefix == "", len(entries) > 0, nil
}

func (b *bucket) Stat(ctx context.Context, name string) (storage.FileInfo, error) {
	info, err := b.statFile(ctx, name)
	// A HEAD response has no body, so the listing also provides the reason for a denied access.
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errkind.AccessDenied) {
		return info, err
	}
	exists, _, listErr := b.probeDirectory(ctx, name)
	if listErr != nil {
		return storage.FileInfo{}, listErr
	}
	if !exists {
		return storage.FileInfo{}, err
	}
	return storage.FileInfo{Name: path.Base(name), IsDir: true}, nil
}

// parseListPage also reports whether the page holds the directory's own marker.
func parseListPage(page *s3.ListObjectsV2Output, prefix string) (entries []storage.FileInfo, hasMarker bool) {
	for _, object := range page.Contents {
		name := strings.TrimPrefix(aws.ToString(object.Key), prefix)
		if name == "" {
			hasMarker = true
			continue
		}
		entries = append(entries, newInfo(name, object.Size, object.LastModified, object.ETag))
	}
	for _, common := range page.CommonPrefixes {
		// A key with consecutive slashes yields an empty name, which cannot be addressed.
		if name := strings.TrimSuffix(strings.TrimPrefix(aws.ToString(common.Prefix), prefix), "/"); name != "" {
			entries = append(entries, storage.FileInfo{Name: name, IsDir: true})
		}
	}
	return entries, hasMarker
}

func (b *bucket) List(ctx context.Context, dir string) ([]storage.FileInfo, error) {
	in := &s3.ListObjectsV2Input{Bucket: b.name, Prefix: toPrefix(dir), Delimiter: aws.String("/")}
	var all []storage.FileInfo
	exists := *in.Prefix == ""
	for {
		page, err := sendRequest(ctx, b, (*s3.Client).ListObjectsV2, in)
		if err != nil {
			return nil, err
		}
		entries, hasMarker := parseListPage(page, *in.Prefix)
		all, exists = append(all, entries...), exists || hasMarker
		if !aws.ToBool(page.IsTruncated) {
			break
		}
		if in.ContinuationToken = page.NextContinuationToken; in.ContinuationToken == nil {
			return nil, errors.New("the store returned a truncated listing without a NextContinuationToken")
		}
	}
	if !exists && len(all) == 0 {
		return nil, fs.ErrNotExist
	}
	return all, nil
}

func (b *bucket) MkdirAll(ctx context.Context, dir string) error {
	if prefix := toPrefix(dir); *prefix != "" {
		return b.putObject(ctx, prefix, strings.NewReader(""), nil)
	}
	return nil
}

func (b *bucket) Remove(ctx context.Context, name string) error {
	key := toKey(name)
	if _, err := b.statFile(ctx, name); errors.Is(err, fs.ErrNotExist) {
		_, hasEntries, err := b.probeDirectory(ctx, name)
		if hasEntries {
			return errkind.NotEmpty.Errorf("the directory is not empty")
		}
		// Delete the prefix even without a marker: a store with real directories keeps an empty one for some time.
		if key = toPrefix(name); err != nil || *key == "" {
			return err
		}
	} else if err != nil {
		return err
	}
	return b.deleteObject(ctx, key)
}

func (b *bucket) deleteObject(ctx context.Context, key *string) error {
	_, err := sendRequest(ctx, b, (*s3.Client).DeleteObject, &s3.DeleteObjectInput{Bucket: b.name, Key: key})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

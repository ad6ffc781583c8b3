package s3

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/storage"
)

const (
	partSize           = 16 << 20
	maxParts           = 10000
	maxConcurrentParts = 4
	abortTimeout       = 3 * time.Second
)

// ifAbsent is the If-None-Match condition that no object has the key.
var ifAbsent = aws.String("*")

func (b *bucket) putObject(ctx context.Context, key *string, body io.ReadSeeker, ifNoneMatch *string) error {
	_, err := sendRequest(ctx, b, (*s3.Client).PutObject, &s3.PutObjectInput{
		Bucket: b.name, Key: key, Body: body, IfNoneMatch: ifNoneMatch,
		ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKey, ACL: b.acl, StorageClass: b.storageClass,
	})
	return err
}

func (b *bucket) Put(ctx context.Context, name string, content *io.SectionReader) error {
	key := toKey(name)
	if content.Size() <= 2*partSize {
		return b.putObject(ctx, key, content, nil)
	}
	upload, err := sendRequest(ctx, b, (*s3.Client).CreateMultipartUpload, &s3.CreateMultipartUploadInput{
		Bucket: b.name, Key: key,
		ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKey, ACL: b.acl, StorageClass: b.storageClass,
	})
	if err != nil {
		return err
	}
	if err = b.putParts(ctx, key, upload.UploadId, content); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		// If the abort fails, the parts are invisible and are left to the bucket's lifecycle rules.
		_, _ = sendRequest(ctx, b, (*s3.Client).AbortMultipartUpload, &s3.AbortMultipartUploadInput{Bucket: b.name, Key: key, UploadId: upload.UploadId})
	}
	return err
}

func (b *bucket) putParts(ctx context.Context, key, uploadID *string, content *io.SectionReader) error {
	size := max(partSize, content.Size()/maxParts+1)
	parts := make([]types.CompletedPart, (content.Size()+size-1)/size)
	err := parallel.ForEachWithLimit(ctx, maxConcurrentParts, len(parts), func(ctx context.Context, i int) error {
		offset, number := int64(i)*size, aws.Int32(int32(i+1))
		out, err := sendRequest(ctx, b, (*s3.Client).UploadPart, &s3.UploadPartInput{
			Bucket: b.name, Key: key, UploadId: uploadID, PartNumber: number,
			Body: io.NewSectionReader(content, offset, min(size, content.Size()-offset)),
		})
		if err == nil {
			parts[i] = types.CompletedPart{PartNumber: number, ETag: out.ETag}
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = sendRequest(ctx, b, (*s3.Client).CompleteMultipartUpload, &s3.CompleteMultipartUploadInput{
		Bucket: b.name, Key: key, UploadId: uploadID, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}

func (b *bucket) Replace(ctx context.Context, name string, data []byte) error {
	return b.putObject(ctx, toKey(name), bytes.NewReader(data), nil)
}

func (b *bucket) Publish(ctx context.Context, name string, data []byte) error {
	if err := b.checkConditionalPut(ctx, toKey(storage.NewTempLocation(name))); err != nil {
		return err
	}
	err := b.putObject(ctx, toKey(name), bytes.NewReader(data), ifAbsent)
	if retry.IsTransient(err) {
		return errkind.CommitStateUnknown.Errorf("%w", err)
	}
	return err
}

// checkConditionalPut puts a temporary key twice, since some stores silently ignore If-None-Match.
func (b *bucket) checkConditionalPut(ctx context.Context, key *string) error {
	if b.supportsConditionalPut.Load() {
		return nil
	}
	err := b.putObject(ctx, key, strings.NewReader("first"), ifAbsent)
	if err == nil {
		err = b.putObject(ctx, key, strings.NewReader("second"), ifAbsent)
		// A user who may not delete can still commit.
		_ = b.deleteObject(ctx, key)
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		b.supportsConditionalPut.Store(true)
		return nil
	case err == nil, errors.Is(err, errkind.Unsupported):
		return errkind.NotPermitted.Errorf("the store does not support conditional puts (If-None-Match), so commits to a Hadoop catalog " +
			"could overwrite each other; use a REST, Hive or SQL catalog")
	}
	return err
}

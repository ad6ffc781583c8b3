package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"icefs/tableformat/awsconfig"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/storage"
)

type bucket struct {
	name *string
	// client is replaced when the store says that the bucket is in another region.
	client        atomic.Pointer[s3.Client]
	isRegionKnown atomic.Bool

	encryption   types.ServerSideEncryption
	kmsKey       *string
	acl          types.ObjectCannedACL
	storageClass types.StorageClass

	// supportsConditionalPut is set once checkConditionalPut has succeeded.
	supportsConditionalPut atomic.Bool
}

var encryptionByType = map[string]types.ServerSideEncryption{
	"none":     "",
	"s3":       types.ServerSideEncryptionAes256,
	"kms":      types.ServerSideEncryptionAwsKms,
	"dsse-kms": types.ServerSideEncryptionAwsKmsDsse,
}

func openBucket(ctx context.Context, name string, props map[string]string) (storage.RemoteClient, error) {
	if name == "" || strings.ContainsAny(name, "@:") {
		return nil, errkind.Invalid.Errorf("an S3 location is s3://BUCKET/PATH; the endpoint and credentials go in s3.* properties")
	}
	conf, err := awsconfig.Load(ctx, props, "s3.")
	if err != nil {
		return nil, err
	}
	b := &bucket{name: &name, acl: types.ObjectCannedACL(props["s3.acl"]), storageClass: types.StorageClass(props["s3.write.storage-class"])}
	var isKnown bool
	if b.encryption, isKnown = encryptionByType[strings.ToLower(cmp.Or(props["s3.sse.type"], "none"))]; !isKnown {
		return nil, errkind.Unsupported.Errorf("s3.sse.type is %q; icefs supports none, s3, kms and dsse-kms", props["s3.sse.type"])
	}
	if key := props["s3.sse.key"]; key != "" && strings.HasPrefix(string(b.encryption), "aws:kms") {
		b.kmsKey = &key
	}
	endpoint := props["s3.endpoint"]
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https") {
		return nil, errkind.Invalid.Errorf("s3.endpoint is %q; it takes a URL that starts with http:// or https://", redact.URIs(endpoint))
	}
	b.client.Store(s3.NewFromConfig(conf, func(o *s3.Options) {
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		o.UsePathStyle = o.BaseEndpoint != nil
		if style, ok := props["s3.path-style-access"]; ok {
			o.UsePathStyle = strings.EqualFold(style, "true")
		}
		o.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			return awsconfig.GetCredentials(ctx, conf)
		})
		// The SDK's retries would hide that a conditional put has been sent twice.
		o.Retryer = aws.NopRetryer{}
		// Many compatible stores reject the trailing checksums that the SDK sends by default.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	}))
	b.isRegionKnown.Store(b.Endpoint() != "")
	return b, nil
}

func (b *bucket) Endpoint() string { return aws.ToString(b.client.Load().Options().BaseEndpoint) }

// sendRequest makes one request with a method of s3.Client, and classifies its error.
func sendRequest[In, Out any](ctx context.Context, b *bucket,
	method func(*s3.Client, context.Context, *In, ...func(*s3.Options)) (*Out, error), in *In) (*Out, error) {
	out, err := method(b.getRegionalClient(ctx), ctx, in)
	if err == nil {
		retry.ResetIdleTimeout(ctx)
		return out, nil
	}
	var response *smithyhttp.ResponseError
	if !errors.As(err, &response) || response.HTTPStatusCode() == 0 {
		return nil, classifyTransportError(err)
	}
	return nil, classifyResponseError(response)
}

// getRegionalClient looks up the bucket's region once, unless s3.endpoint is set.
func (b *bucket) getRegionalClient(ctx context.Context) *s3.Client {
	client := b.client.Load()
	if b.isRegionKnown.Load() {
		return client
	}
	var region string
	var response *smithyhttp.ResponseError
	// S3 returns the region even if it rejects the request.
	switch out, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: b.name}); {
	case err == nil:
		region = aws.ToString(out.BucketRegion)
	case errors.As(err, &response) && response.HTTPStatusCode() != 0:
		region = response.Response.Header.Get("X-Amz-Bucket-Region")
	default:
		return client
	}
	if region != "" {
		client = s3.New(client.Options(), func(o *s3.Options) { o.Region = region })
		b.client.Store(client)
	}
	b.isRegionKnown.Store(true)
	return client
}

func classifyTransportError(err error) error {
	if errkind.GetKind(err) != "" {
		for errkind.GetKind(errors.Unwrap(err)) != "" {
			err = errors.Unwrap(err)
		}
		return err
	}
	if urlErr := (*url.Error)(nil); errors.As(err, &urlErr) {
		return retry.MarkTransient(fmt.Errorf("cannot reach the store: %v", urlErr.Err))
	}
	// This includes an interrupted request, which the store may have applied.
	return retry.MarkTransient(errors.New(err.Error()))
}

func classifyResponseError(response *smithyhttp.ResponseError) error {
	status, code := response.HTTPStatusCode(), ""
	err := fmt.Errorf("the store returned HTTP %d: %v", status, response.Err)
	if api := smithy.APIError(nil); errors.As(response, &api) {
		code = api.ErrorCode()
		err = fmt.Errorf("the store returned HTTP %d %s: %s", status, code, api.ErrorMessage())
	}
	switch {
	case code == "NoSuchBucket":
		return errors.New("the bucket does not exist")
	case status == http.StatusNotFound && code != "NoSuchUpload":
		return fs.ErrNotExist
	case status == http.StatusPreconditionFailed:
		return fs.ErrExist
	case status == http.StatusUnauthorized, status == http.StatusForbidden, code == "ExpiredToken", code == "InvalidToken":
		return errkind.AccessDenied.Errorf("%w", err)
	case status == http.StatusNotImplemented:
		return errkind.Unsupported.Errorf("%w", err)
	// An error with a success status means a truncated body.
	case status < 300, status >= 500, status == http.StatusTooManyRequests, code == "RequestTimeout", code == "ConditionalRequestConflict":
		return retry.MarkTransient(err)
	}
	return err
}

// Package awsconfig finds AWS credentials and a region for S3 and for SigV4 REST catalogs: first in Iceberg's properties,
// then by the SDK's default chain.
package awsconfig

import (
	"cmp"
	"context"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"icefs/tableformat/base/errkind"
)

// httpClient is shared, so that tables with credentials of their own share connections.
var httpClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
	t.MaxIdleConnsPerHost = 64
	t.DisableCompression = true
})

// Load reads the properties that start with prefix ("s3." or "rest.") or "client.". It sends no request: credentials are
// fetched on first use.
func Load(ctx context.Context, props map[string]string, prefix string) (aws.Config, error) {
	getProperty := func(name string) string { return cmp.Or(props[prefix+name], props["client."+name]) }
	options := []func(*config.LoadOptions) error{
		config.WithHTTPClient(httpClient),
		config.WithLogger(logging.Nop{}),
		config.WithRegion(cmp.Or(getProperty("region"), props["client.assume-role.region"])),
		config.WithDefaultRegion("us-east-1"),
		config.WithSharedConfigProfile(getProperty("profile-name")),
	}
	id, key := getProperty("access-key-id"), getProperty("secret-access-key")
	if (id == "") != (key == "") {
		return aws.Config{}, errkind.Invalid.Errorf("set both or neither of the properties %saccess-key-id and %[1]ssecret-access-key", prefix)
	}
	if id != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, key, getProperty("session-token"))))
	}
	conf, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return aws.Config{}, errkind.Invalid.Errorf("cannot read the AWS configuration: %v", err)
	}
	if role := props["client.assume-role.arn"]; role != "" {
		conf.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(conf), role, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(props["client.assume-role.session-name"], "icefs")
			if id := props["client.assume-role.external-id"]; id != "" {
				o.ExternalID = &id
			}
		}))
	}
	return conf, nil
}

// GetCredentials returns the current credentials, or an error that says how to configure them.
func GetCredentials(ctx context.Context, conf aws.Config) (aws.Credentials, error) {
	retrieved, err := conf.Credentials.Retrieve(ctx)
	if err != nil {
		return retrieved, errkind.AccessDenied.Errorf("no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE (%v)", err)
	}
	return retrieved, nil
}

package redact

import "testing"

func TestCredentialsInURIsAreMasked(t *testing.T) {
	for text, expected := range map[string]string{
		"postgres://ann:hunter2@db/iceberg":              "postgres://ann:***@db/iceberg",
		"postgres://ann:a/b@c@db/iceberg":                "postgres://ann:***@db/iceberg",
		"postgres://db/iceberg?password=x&sslmode=allow": "postgres://db/iceberg?password=***&sslmode=allow",
		"cannot reach https://h/v1?access_token=abc now": "cannot reach https://h/v1?access_token=*** now",
		"thrift://master:9083":                           "thrift://master:9083",
		"hdfs://ann@cluster/warehouse":                   "hdfs://ann@cluster/warehouse",
		"hdfs://nn:8020/user/ann@REALM":                  "hdfs://nn:8020/user/ann@REALM",
		"host=db password=x user=ann":                    "host=db password=*** user=ann",
		"/mnt/db/t@v1":                                   "/mnt/db/t@v1",
	} {
		if actual := URIs(text); actual != expected {
			t.Errorf("URIs(%q) = %q, expected %q", text, actual, expected)
		}
	}
}

func TestPropertiesAreMaskedByName(t *testing.T) {
	for _, name := range []string{
		"s3.secret-access-key", "s3.access-key-id", "s3.session-token", "s3.sse.key", "token", "credential",
		"jdbc.password", "header.Authorization", "adls.auth.shared-key.account.key", "MY_API_KEY",
	} {
		stored := map[string]string{name: "x"}
		if Properties(stored)[name] != Mask || stored[name] != "x" {
			t.Errorf("%s is shown, or was changed in place", name)
		}
	}
	for _, name := range []string{"s3.region", "comment", "write.data.path", "primary-key"} {
		if IsSecretKey(name) {
			t.Errorf("%s is classified as a secret", name)
		}
	}
}

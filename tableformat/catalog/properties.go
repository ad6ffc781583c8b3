package catalog

import (
	"maps"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
)

// EncryptionKeyProperty is the table property that makes a table encrypted.
const EncryptionKeyProperty = "encryption.key-id"

// knownProperties are those of Config.Properties that some catalog or store reads. One that ends in a dot is a prefix.
var knownProperties = strings.Fields(`
	icefs.remote.timeout icefs.remote.retry-for
	catalog-name jdbc.user jdbc.password
	hive.metastore.kerberos.principal iceberg.engine.hive.lock-enabled iceberg.engine.hive.enabled iceberg.hive.keep.stats
	warehouse prefix namespace-separator scan-planning-mode token credential oauth2-server-uri scope audience resource header.
	rest.sigv4-enabled rest.auth.type rest.signing-name rest.signing-region
	rest.region rest.profile-name rest.access-key-id rest.secret-access-key rest.session-token
	s3.region s3.profile-name s3.access-key-id s3.secret-access-key s3.session-token
	client.region client.profile-name client.access-key-id client.secret-access-key client.session-token
	client.assume-role.arn client.assume-role.external-id client.assume-role.session-name client.assume-role.region
	s3.endpoint s3.path-style-access s3.sse.type s3.sse.key s3.acl s3.write.storage-class
	kerberos.keytab kerberos.principal fs.defaultFS fs.default.name fs.permissions.umask-mode hadoop.security.authentication
	dfs.nameservices dfs.ha.namenodes. dfs.namenode.rpc-address dfs.namenode.rpc-address. dfs.namenode.kerberos.principal
	dfs.client.use.datanode.hostname dfs.replication dfs.data.transfer.protection dfs.encrypt.data.transfer`)

// ListIgnoredProperties returns the sorted names of the properties that no catalog or store reads.
func ListIgnoredProperties(properties map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(properties)), func(key string) bool {
		return slices.ContainsFunc(knownProperties, func(known string) bool {
			return key == known || strings.HasSuffix(known, ".") && strings.HasPrefix(key, known)
		})
	})
}

// checkProperties rejects encryption and authentication settings that icefs would otherwise ignore.
func checkProperties(properties map[string]string) error {
	isAny := func(key string, values ...string) bool {
		return slices.Contains(values, strings.ToLower(properties[key]))
	}
	switch {
	case isAny("hive.metastore.use.SSL", "true"):
		return errkind.Unsupported.Errorf("hive.metastore.use.SSL is true, and icefs has no TLS for a metastore")
	case !isAny("rest.auth.type", "", "none", "oauth2", "sigv4"):
		return errkind.Unsupported.Errorf("rest.auth.type is %q; icefs supports none, oauth2 and sigv4", properties["rest.auth.type"])
	case !isAny("s3.sse.key", "") && isAny("s3.sse.type", "", "none", "s3"):
		return errkind.Invalid.Errorf("s3.sse.key needs s3.sse.type=kms or dsse-kms")
	}
	return nil
}

package hdfs

import (
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
)

// clusterConfig is the Hadoop configuration of one cluster.
type clusterConfig struct {
	options hdfs.ClientOptions
	umask   os.FileMode
	// replication is 0 for the NameNode's default.
	replication int
}

func loadClusterConfig(authority string, props map[string]string) (clusterConfig, error) {
	conf, err := storage.LoadHadoopConf(props)
	if err != nil {
		return clusterConfig{}, err
	}
	s := clusterConfig{options: hdfs.ClientOptionsFromConf(conf), umask: 0o022}
	if s.options.Addresses, err = resolveNameNodes(conf, authority); err != nil {
		return clusterConfig{}, err
	}
	if s.options.User = os.Getenv("HADOOP_USER_NAME"); s.options.KerberosClient == nil {
		if s.options.User, err = storage.GetHadoopUser(); err != nil {
			return clusterConfig{}, err
		}
	}
	if text, ok := conf["fs.permissions.umask-mode"]; ok {
		umask, err := strconv.ParseUint(text, 8, 9)
		if err != nil {
			return clusterConfig{}, errkind.Invalid.Errorf("fs.permissions.umask-mode is %q; give it in octal, such as 022", text)
		}
		s.umask = os.FileMode(umask)
	}
	if text, ok := conf["dfs.replication"]; ok {
		if s.replication, err = strconv.Atoi(text); err != nil {
			return clusterConfig{}, errkind.Invalid.Errorf("dfs.replication is %q, which is not a number", text)
		}
	}
	return s, nil
}

// resolveNameNodes returns the addresses for authority: a name service, a host, or "" for fs.defaultFS.
func resolveNameNodes(conf hadoopconf.HadoopConf, authority string) ([]string, error) {
	if authority == "" {
		var scheme string
		scheme, authority, _ = storage.SplitLocation(storage.GetDefaultFS(conf))
		if scheme != "hdfs" || authority == "" {
			return nil, errkind.Invalid.Errorf("the location names no NameNode, and neither does fs.defaultFS in HADOOP_CONF_DIR")
		}
	}
	if addresses := conf.NamenodesForNameservice(strings.TrimSuffix(authority, ":8020")); len(addresses) > 0 {
		return addresses, nil
	}
	if _, _, err := net.SplitHostPort(authority); err != nil {
		authority += ":8020"
	}
	return []string{authority}, nil
}

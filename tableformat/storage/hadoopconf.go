package storage

import (
	"cmp"
	"maps"
	"os"
	"os/user"
	"strings"

	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"icefs/tableformat/base/errkind"
)

// LoadHadoopConf reads HADOOP_CONF_DIR. Properties with Hadoop's own names override it.
func LoadHadoopConf(props map[string]string) (hadoopconf.HadoopConf, error) {
	files, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return nil, errkind.Invalid.Errorf("cannot read the Hadoop configuration: %v", err)
	}
	conf := hadoopconf.HadoopConf{}
	for name, value := range files {
		conf[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	maps.Copy(conf, props)
	return conf, nil
}

// GetDefaultFS returns fs.defaultFS under its current or its deprecated name, or "".
func GetDefaultFS(conf map[string]string) string {
	return cmp.Or(conf["fs.defaultFS"], conf["fs.default.name"])
}

// loadDefaultFS returns the root of fs.defaultFS, or "". It ignores file: in the configuration files, because that is
// Hadoop's default and does not identify a file system that hosts share.
func loadDefaultFS(props map[string]string) (string, error) {
	if configured := GetDefaultFS(props); configured != "" {
		return getRoot(configured), nil
	}
	conf, err := LoadHadoopConf(nil)
	if root := getRoot(GetDefaultFS(conf)); root != localRoot {
		return root, err
	}
	return "", nil
}

// GetHadoopUser returns the user name for a connection without Kerberos: HADOOP_USER_NAME, or else the process's user.
func GetHadoopUser() (string, error) {
	if name := os.Getenv("HADOOP_USER_NAME"); name != "" {
		return name, nil
	}
	current, err := user.Current()
	if err != nil {
		return "", errkind.Invalid.Errorf("set HADOOP_USER_NAME: %w", err)
	}
	return current.Username, nil
}

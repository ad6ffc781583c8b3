// Package redact masks credentials in text that is shown or logged. A value counts as
// secret if its key matches secretWords.
package redact

import (
	"maps"
	"regexp"
)

// Mask replaces a secret.
const Mask = "***"

const secretWords = `secret|passw(?:or)?d|passphrase|token|credential|authorization|signature|` +
	`(?:access|account|api|private|shared|sse|encryption)[._-]?key|connection-string`

var (
	secretKeyPattern = regexp.MustCompile(`(?i)` + secretWords)
	// The password runs to the last @, since people leave / and @ in it unescaped.
	userInfoPattern = regexp.MustCompile(`(\w+://[^:/@\s]*:)\S*@`)
	// But HDFS has no passwords, and does have paths such as /user/ann@REALM.
	hdfsPortPattern  = regexp.MustCompile(`^hdfs://[^:]*:\d+/`)
	parameterPattern = regexp.MustCompile(`(?i)([?&;\s"][\w.-]*(?:` + secretWords + `)[\w.-]*=)[^&\s]*`)
)

// IsSecretKey reports whether a property of this name holds a credential.
func IsSecretKey(name string) bool { return secretKeyPattern.MatchString(name) }

// URIs masks the passwords and secret parameters of any URIs in text.
func URIs(text string) string {
	return userInfoPattern.ReplaceAllStringFunc(parameterPattern.ReplaceAllString(text, "${1}"+Mask), func(start string) string {
		if hdfsPortPattern.MatchString(start) {
			return start
		}
		return userInfoPattern.ReplaceAllString(start, "${1}"+Mask+"@")
	})
}

// Value returns a property's value as it may be shown.
func Value(name, value string) string {
	if IsSecretKey(name) {
		return Mask
	}
	return URIs(value)
}

// Properties returns a copy of props that may be shown.
func Properties(props map[string]string) map[string]string {
	redacted := maps.Clone(props)
	for name, value := range redacted {
		redacted[name] = Value(name, value)
	}
	return redacted
}

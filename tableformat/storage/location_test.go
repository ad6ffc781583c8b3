package storage

import (
	"testing"
)

func TestIsWithinComparesCanonicalForms(t *testing.T) {
	for _, c := range []struct {
		root, location string
		expected       bool
	}{
		{"/w/t", "file:/w/t/data/f", true},
		{"file:///w/t/", "file://localhost/w//t/f", true},
		{"/", "/w", true},
		{"s3://b/t", "s3a://b/t/f", true},
		{"s3://b", "S3://b/f", true},
		{"hdfs://nn/t", "hdfs://nn:8020/t/f", true},
		{"/w/a:b", "file:/w/a:b/f", true},
		{"/w/t", "/w/t2/f", false},
		{"/w/t", "/w/t/../u/f", false},
		{"/w/a b", "/w/a%20b/f", false},
		{"s3://b", "s3://b2/f", false},
		{"hdfs://nn/t", "/t/f", false},
		{"hdfs://nn/t", "hdfs://nn:9000/t/f", false},
		{"", "/w", false},
	} {
		if got := IsWithin(c.root, c.location); got != c.expected {
			t.Errorf("Within(%q, %q) = %t", c.root, c.location, got)
		}
	}
}

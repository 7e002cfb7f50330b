package etltest

import "testing"

// These run one rule of a suite and return its complaint, so that tests can expect one.

func SourceComplaint(t *testing.T, name string, h SourceHarness) string {
	return complaint(t, sourceRules(), name, h)
}

func SinkComplaint(t *testing.T, name string, h SinkHarness) string {
	return complaint(t, sinkRules(), name, h)
}

func StoreComplaint(t *testing.T, name string, h StoreHarness) string {
	return complaint(t, storeRules(), name, h)
}

func complaint[H harness](t *testing.T, rules []rule[H], name string, h H) string {
	for _, r := range rules {
		if r.name == name {
			return try(t, r, h).text
		}
	}
	t.Fatalf("there is no rule %s", name)
	return ""
}

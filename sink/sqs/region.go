package sqs

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// The SDK sends every request to the client's own endpoint, and passes a queue's
// URL only as a parameter. So for a queue that is given by its URL, the sink
// takes the region from that URL.

// regionInHost matches the hosts sqs.REGION.*, sqs-fips.REGION.* and
// vpce-ID.sqs.REGION.*, and the older REGION.queue.*.
var regionInHost = regexp.MustCompile(`(?:^|\.)sqs(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.|^([a-z]+(?:-[a-z]+)+-\d+)\.queue\.`)

// regionOf returns the region that a URL's host names, or "" if it names none.
func regionOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	host := strings.ToLower(u.Hostname())
	if host == "queue.amazonaws.com" {
		return "us-east-1"
	}
	match := regionInHost.FindStringSubmatch(host)
	if match == nil {
		return ""
	}
	return match[1] + match[2]
}

// regionFor returns the region in which to call a queue. It fails if the client
// would call another host than the queue's, where a queue of the same name may exist.
func regionFor(q Queue, client awssqs.Options) (string, error) {
	region := regionOf(q.URL)
	switch {
	case q.URL == "":
		return client.Region, nil
	case region == "" && client.BaseEndpoint == nil:
		return "", fmt.Errorf("Queue.URL %s is not one of Amazon's: set Config.Endpoint to its host", q.URL)
	case region == "":
		return client.Region, nil
	case client.BaseEndpoint == nil:
		return region, nil
	}
	served := regionOf(*client.BaseEndpoint)
	if served != "" && served != region {
		return "", fmt.Errorf("Queue.URL is in the region %s, and the endpoint serves only %s", region, served)
	}
	return region, nil
}

package sqs

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon"
)

// The limits of SQS.
const (
	maxEntries    = 10
	maxBatchBytes = 1 << 20
	maxNameLen    = 80
	maxGroupLen   = 128
	billingUnit   = 64 << 10
)

// requestTimeout is far below the five minutes in which a FIFO queue recognises a resend.
const requestTimeout = 30 * time.Second

// service is a connection to SQS.
type service struct {
	client  *awssqs.Client
	tries   uint
	release func()
}

func (s *Sink) connect(ctx context.Context, tries uint) (*service, error) {
	if err := s.Validate(); err != nil {
		return nil, etl.Permanent(err)
	}
	client, release := s.cfg.Client, func() {}
	if client == nil {
		cfg, closeIdle, err := s.cfg.settings().Load(ctx, s.cfg.Concurrency)
		if err != nil {
			return nil, fmt.Errorf("sqs: %w", err)
		}
		client, release = awssqs.NewFromConfig(cfg), closeIdle
	}
	o := client.Options()
	if err := s.cfg.settings().Place(&o.Region, &o.BaseEndpoint); err != nil {
		return nil, fmt.Errorf("sqs: %w", err)
	}
	o.Retryer, o.Credentials = aws.NopRetryer{}, amazon.Guard(o.Credentials)
	return &service{client: awssqs.New(o), tries: tries, release: release}, nil
}

// queue is a queue that exists.
type queue struct {
	Queue
	fifo     bool
	maxBytes int
	backlog
}

// find looks up a queue's address and size limit.
func (s *service) find(ctx context.Context, options Queue, create bool) (*queue, error) {
	q, created := &queue{Queue: options}, false
	out, err := amazon.Retry(ctx, s.tries, requestTimeout, func(ctx context.Context) (*awssqs.GetQueueAttributesOutput, error) {
		if q.URL == "" {
			var err error
			if q.URL, created, err = s.address(ctx, q.Name, create); err != nil {
				return nil, err
			}
		}
		out, err := s.client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{
			QueueUrl: &q.URL, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameMaximumMessageSize},
		})
		if created && amazon.NoQueue(err) {
			err = amazon.Again(err) // A new queue takes a second to become usable.
		}
		return out, err
	})
	if err != nil {
		return nil, q.failed(amazon.Explain(err))
	}
	q.fifo, q.maxBytes = strings.HasSuffix(q.URL, ".fifo"), maxBatchBytes
	if limit, err := strconv.Atoi(out.Attributes[string(types.QueueAttributeNameMaximumMessageSize)]); err == nil {
		q.maxBytes = min(limit, maxBatchBytes)
	}
	return q, nil
}

// address asks before it creates: that needs fewer rights, and CreateQueue
// refuses an existing queue that has attributes of its own.
func (s *service) address(ctx context.Context, name string, create bool) (url string, created bool, err error) {
	found, err := s.client.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &name})
	if err == nil {
		return aws.ToString(found.QueueUrl), false, nil
	}
	if !create || !amazon.NoQueue(err) {
		return "", false, err
	}
	in := &awssqs.CreateQueueInput{QueueName: &name}
	if strings.HasSuffix(name, ".fifo") {
		in.Attributes = map[string]string{string(types.QueueAttributeNameFifoQueue): "true"}
	}
	made, err := s.client.CreateQueue(ctx, in)
	if code := amazon.Code(err); code == "QueueNameExists" || code == "QueueAlreadyExists" {
		err = amazon.Again(err) // Somebody else was quicker.
	}
	if err != nil {
		return "", false, err
	}
	return aws.ToString(made.QueueUrl), true, nil
}

func (q *queue) failed(err error) error { return fmt.Errorf("sqs: queue %s: %w", q.Name, err) }

func checkQueueName(name string) error {
	base := strings.TrimSuffix(name, ".fifo")
	if base == "" || len(name) > maxNameLen || strings.ContainsFunc(base, func(r rune) bool {
		return !isLowerOrDigit(r) && (r < 'A' || r > 'Z') && r != '-' && r != '_'
	}) {
		return fmt.Errorf("%.100q is no queue name: it takes up to %d letters, digits, - and _, and may end in .fifo", name, maxNameLen)
	}
	return nil
}

func isLowerOrDigit(r rune) bool { return 'a' <= r && r <= 'z' || '0' <= r && r <= '9' }

package sqs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon"
)

type batchEntry = types.SendMessageBatchRequestEntry

// deliver returns nil once SQS has accepted each entry of a batch, or refused it for good.
func (s *sender) deliver(q *queue, batch []entry) error {
	entries := make([]batchEntry, len(batch))
	for i := range batch {
		e := &batch[i]
		entries[i] = batchEntry{Id: &e.identity, MessageBody: &e.body}
		if q.fifo {
			entries[i].MessageGroupId, entries[i].MessageDeduplicationId = &e.group, &e.identity
		}
	}
	// A source may repeat a change, and one request must not repeat an id.
	for i := len(entries) - 1; i > 0; i-- {
		if slices.ContainsFunc(entries[:i], func(e batchEntry) bool { return *e.Id == *entries[i].Id }) {
			entries = slices.Delete(entries, i, i+1)
		}
	}
	return s.send(q, entries)
}

// send repeats the entries that have not got through, until none is left.
func (s *sender) send(q *queue, left []batchEntry) error {
	for {
		before := s.accepted.Load()
		_, err := amazon.Retry(s.ctx, s.svc.policy, func(ctx context.Context) (_ struct{}, err error) {
			left, err = s.request(ctx, q, left)
			return struct{}{}, err
		})
		switch {
		case err == nil:
			return nil
		case blamesMessage(err) && len(left) == 1:
			s.reject(*left[0].Id, err)
			return nil
		case blamesMessage(err):
			// Some hosts refuse the whole request, and do not say for which entry.
			for i := range left {
				if err := s.send(q, left[i:i+1]); err != nil {
					return err
				}
			}
			return nil
		case s.ctx.Err() == nil && amazon.Transient(err) && s.accepted.Load() > before:
			// While others get through, this is throttling. To give up would send the whole commit again.
		case amazon.NoQueue(err):
			return fmt.Errorf("%w: %w", etl.ErrNotFound, err) // The next writer creates it, or fails for good.
		default:
			return amazon.Explain(err)
		}
	}
}

// request sends entries once, and returns those that need another try.
func (s *sender) request(ctx context.Context, q *queue, entries []batchEntry) (left []batchEntry, err error) {
	s.count("requests", 1)
	out, err := s.svc.client.SendMessageBatch(ctx, &awssqs.SendMessageBatchInput{QueueUrl: &q.URL, Entries: entries}, q.inRegion)
	if amazon.NoQueue(err) {
		err = amazon.MarkTransient(err) // It may be brand new.
	}
	if err != nil {
		return entries, err
	}
	var sentBytes, acceptedBytes, accepted int64
	for _, e := range entries {
		size := int64(len(*e.MessageBody))
		sentBytes += size
		cause := entryError(out, *e.Id)
		switch {
		case cause == nil:
			acceptedBytes += size
			accepted++
		case blamesMessage(cause):
			s.reject(*e.Id, cause)
		case amazon.Denied(cause):
			return entries, amazon.Explain(cause)
		default:
			left = append(left, e)
			err = amazon.MarkTransient(cause)
		}
	}
	s.accepted.Add(accepted)
	s.count("messages", accepted)
	s.count("bytes", acceptedBytes)
	s.count("billable_units", (sentBytes+billingUnit-1)/billingUnit)
	return left, err
}

// entryError returns nil only for an entry that the reply lists as accepted.
func entryError(out *awssqs.SendMessageBatchOutput, id string) error {
	for _, f := range out.Failed {
		if aws.ToString(f.Id) == id {
			return &smithy.GenericAPIError{Code: aws.ToString(f.Code), Message: aws.ToString(f.Message)}
		}
	}
	if !slices.ContainsFunc(out.Successful, func(e types.SendMessageBatchResultEntry) bool { return aws.ToString(e.Id) == id }) {
		return errors.New("the reply says nothing about an entry")
	}
	return nil
}

// blamesMessage reports whether SQS will never take a message although it
// passed the writer's checks, as when the queue's limit was lowered since.
func blamesMessage(err error) bool {
	code := amazon.Code(err)
	return code == "InvalidParameterValue" || code == "InvalidMessageContents" || code == "MessageTooLong"
}

// reject notes a refused message, and makes the commit fail. The rest is still sent,
// so that one repeat of the commit knows about all such messages.
func (s *sender) reject(identity string, cause error) {
	s.sink.rejected.Store(identity, cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = fmt.Errorf("sqs: a message was refused, and its document will be a dead letter when read again: %w", cause)
}

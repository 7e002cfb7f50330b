package sqs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon"
)

// deliver returns nil once SQS has accepted every entry of a batch.
func (s *sender) deliver(q *queue, batch []entry) error {
	left := make([]types.SendMessageBatchRequestEntry, len(batch))
	for i := range batch {
		e := &batch[i]
		left[i] = types.SendMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), MessageBody: &e.body}
		if q.fifo {
			left[i].MessageGroupId, left[i].MessageDeduplicationId = &e.group, &e.identity
		}
	}
	for {
		before := s.accepted.Load()
		_, err := amazon.Retry(s.ctx, s.svc.tries, requestTimeout, func(ctx context.Context) (_ struct{}, err error) {
			left, err = s.request(ctx, q, left)
			return struct{}{}, err
		})
		if err == nil {
			return nil
		}
		if refused, ok := errors.AsType[*refusal](err); ok {
			return s.reject(q, batch, refused)
		}
		// While others get through, this is throttling. To give up would send the whole commit again.
		if s.ctx.Err() == nil && amazon.Transient(err) && s.accepted.Load() > before {
			continue
		}
		if amazon.NoQueue(err) {
			return fmt.Errorf("%w: %w", etl.ErrNotFound, err) // The next writer creates it, or fails for good.
		}
		return amazon.Explain(err)
	}
}

// request sends entries once, and returns those that SQS has not said it accepted.
func (s *sender) request(ctx context.Context, q *queue, entries []types.SendMessageBatchRequestEntry) ([]types.SendMessageBatchRequestEntry, error) {
	s.count("requests", 1)
	out, err := s.svc.client.SendMessageBatch(ctx, &awssqs.SendMessageBatchInput{QueueUrl: &q.URL, Entries: entries})
	switch {
	case amazon.NoQueue(err):
		return entries, amazon.Again(err) // It may be brand new.
	case blamesMessage(amazon.Code(err)):
		return entries, newRefusal("", err)
	case err != nil:
		return entries, err
	}
	var left []types.SendMessageBatchRequestEntry
	var sent, taken int64
	for _, e := range entries {
		sent += int64(len(*e.MessageBody))
		if slices.ContainsFunc(out.Successful, func(ok types.SendMessageBatchResultEntry) bool { return aws.ToString(ok.Id) == *e.Id }) {
			taken += int64(len(*e.MessageBody))
		} else {
			left = append(left, e)
		}
	}
	s.accepted.Add(int64(len(entries) - len(left)))
	s.count("messages", int64(len(entries)-len(left)))
	s.count("bytes", taken)
	s.count("billable_units", (sent+billingUnit-1)/billingUnit)
	if len(left) == 0 {
		return nil, nil
	}
	return left, entryError(out.Failed)
}

// entryError says why entries failed. Only a fault of the message itself is not tried again.
func entryError(failed []types.BatchResultErrorEntry) error {
	err := errors.New("the reply says nothing about an entry")
	for _, f := range failed {
		err = &smithy.GenericAPIError{Code: aws.ToString(f.Code), Message: aws.ToString(f.Message)}
		if blamesMessage(amazon.Code(err)) {
			return newRefusal(aws.ToString(f.Id), err)
		}
		if strings.Contains(amazon.Code(err), "AccessDenied") {
			return etl.Permanent(fmt.Errorf("%w: %w", etl.ErrDenied, err))
		}
	}
	return amazon.Again(err)
}

func blamesMessage(code string) bool {
	return code == "InvalidParameterValue" || code == "InvalidMessageContents" || code == "MessageTooLong"
}

// refusal means that SQS will never take a message, although it passed the
// writer's checks, as when the queue's limit was lowered since.
type refusal struct {
	id    string // of the entry, or "" if the whole request was refused
	cause error
}

// newRefusal is permanent as far as this request goes.
func newRefusal(id string, cause error) error { return etl.Permanent(&refusal{id, cause}) }

func (r *refusal) Error() string { return "a message was refused: " + r.cause.Error() }

// reject marks the refused message, so that it is a dead letter when the task reads it again.
func (s *sender) reject(q *queue, batch []entry, r *refusal) error {
	i, err := strconv.Atoi(r.id)
	if len(batch) > 1 && (err != nil || i < 0 || i >= len(batch)) {
		// SQS did not say which one it is.
		for i := range batch {
			if err := s.deliver(q, batch[i:i+1]); err != nil {
				return err
			}
		}
		return nil
	}
	if len(batch) == 1 {
		i = 0
	}
	s.sink.rejected.Store(batch[i].identity, r.cause)
	return r
}

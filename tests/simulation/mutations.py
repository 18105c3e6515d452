"""The mutations that the simulator must detect, one for each rule of the protocol."""

# Source file: {mutation name: (original code, mutated code)}.
MUTATIONS_BY_FILE = {
    "membership/consensus/metadata_consensus.cc": {
        "ring-ignores-accepted": (
            "promise->has_value() ? promise->value() : *candidate",
            "candidate ? *candidate : promise->value()"),
        "no-op-unconfirmed": (
            "const absl::Status status = co_await propose_semaphore_.RunWithPermit(",
            "if (!successor) co_return mutation_status; const absl::Status status = co_await "
            "propose_semaphore_.RunWithPermit("),
        "no-op-ignores-accepted": ("!promise->has_value() && !candidate", "!candidate"),
        "change-ignores-cancellation": (
            "return request_context.LimitDeadline(loop_.GetTime() + kChangeTimeout);",
            "return RequestContext{loop_.GetTime() + kChangeTimeout};"),
        "queued-change-times-out-despite-progress": ("context = start_timeout(); //", "//"),
    },
    "membership/ring/ring.cc": {
        "restore-from-too-few": ("(current_.GetEffectiveReplicaCount() + 1) / 2", "1"),
        "accepted-loss-ignored": ("++lost_count;", ""),
    },
    "src/messaging/message_sender.cc": {
        "load-limit-not-echoed": ("LoadLimit::Origin::kRequest", "LoadLimit::Origin::kLocalLoop"),
        "load-limit-forwarded": ("LoadLimit::Origin::kRequest", "LoadLimit::Origin::kReply"),
    },
    "src/messaging/rollback_detector.cc": {
        "rollback-ignores-sequence": ("reached.sequence() >= observed.sequence() &&", ""),
        "rollback-ignores-run": (
            "if (!predecessor || !CoversPosition(*predecessor, observed)) return false;",
            "predecessor = observed;"),
        "rollback-ignored-while-running": (
            "!CoversPosition(get_position_(), observed.position())",
            "false"),
        "evidence-overwritten": ("!CoversPosition(envelope.predecessor(), *observed)", "false"),
    },
    "src/node/cluster/cluster_view.cc": {
        "format-not-raised": ("if (is_raised ||", "if (true ||"),
        "clone-displaces-original": (
            "other_instance.address() == GetLocalInstance().address()",
            "true"),
    },
    "src/node/cluster/membership_lifecycle.cc": {
        "salvage-waits-forever": ("id > self_id || is_overdue", "id > self_id"),
        "removed-node-discovers-nobody": (
            "co_await seed_discovery_.DiscoverMembers();",
            "(void)0;"),
    },
    "src/node/cluster/propagation.cc": {
        "drop-without-fence": ("fence == PropagationFence::kNone ||", "true ||"),
        "every-change-fenced": ("fence == PropagationFence::kNone ||", ""),
    },
    "src/node/cluster/retention_monitor.cc": {
        "retention-floor-not-saved": (
            "co_await cluster_.SaveMetadataFile(kRetentionFileName, state.SerializeAsString());",
            "absl::OkStatus();"),
    },
    "src/node/cluster/rollback_check.cc": {
        "votes-before-rollback-check": ("cluster.GetLocalInstance().boot_count() == 1", "true"),
    },
    "src/node/cluster/topology_coordinator.cc": {
        "protocol-rises-early": (
            "if (std::ranges::all_of(ring.GetAllNodeIds(), has_raised_format))", ""),
    },
    "src/node/node.cc": {
        "older-node-admitted": (
            "if (envelope.from().protocol() <", "if (false && envelope.from().protocol() <"),
    },
    "src/node/supervisor.cc": {
        "discarded-store-reopened": ("if (IsDiscardPending(identity))", "if (false)"),
        "read-only-store-never-reopened": ("now <= *reopen_at_ ||", "true ||"),
    },
    "src/replication/coordinator/coordinator.cc": {
        "no-read-repair": (
            "if (read_result.IsUnanimous() || level == ConsistencyLevel::kOne)",
            "if (true)"),
        "timestamp-from-wall-clock": (
            "level == ConsistencyLevel::kOne ? clock_.GetTime(loop_) : quorum_result.max_clock",
            "loop_.GetWallTimeMicros()"),
        "rejected-put-gets-new-version": ("if (level != ConsistencyLevel::kOne) {", "if (false) {"),
        "rejected-put-ignores-watermark": (
            "put_record.timestamp.hlc <= round.state.max_low_watermark",
            "false"),
        "expiry-not-committed": (
            "if (!is_expired) {",
            "if (is_expired) co_return ItemResult(); {"),
        "levels-share-a-proposer-id": (
            "Proposer(loop, clock, quorum_client), expiry_clock_, id_clock_, intent_resolver_), "
            "all_rmw_executor_(loop, Proposer(loop, clock, quorum_client),",
            "proposer_, expiry_clock_, id_clock_, intent_resolver_), "
            "all_rmw_executor_(loop, proposer_,"),
        "get-ignores-intent": ("if (latest.intent.empty() ||", "if (true ||"),
        "levels-assumed-in-order": ("&& earlier.level == later.level", ""),
    },
    "src/replication/coordinator/expiry.cc": {
        "expiry-by-one-clock": (
            "if (quorum_result.min_wall_time_micros >= expiry_micros ||",
            "if (quorum_result.max_wall_time_micros >= expiry_micros) co_return true; if ("),
        "ttl-by-later-clock": (
            "if (upper - lower <= kClockSkewTolerance) return upper;",
            "return upper;"),
    },
    "src/replication/coordinator/intent_resolver.cc": {
        "intent-of-any-attempt-commits": ("&& transaction_record.version == intent.attempt", ""),
        "abort-without-fence": ("if (transaction_record.timestamp > intent.attempt)", "if (true)"),
        "abort-ties-with-commit": ("(is_committed ? 2 : 1)", "(is_committed ? 1 : 2)"),
        "abandoned-intent-never-aborted": ("loop.GetTime() < timeout", "true"),
        "abandoned-commit-retired-unresolved": (
            "if (!storage::IsSystemKey(key))",
            "if (storage::IsSystemKey(key)) "
            "co_return co_await RetireTransaction(key, record, context);"),
    },
    "src/replication/coordinator/proposer.cc": {
        "entries-decided-on-a-minority": ("if (!state.do_logs_differ)", ""),
        "log-not-superseded": (
            "(is_system_key && decided.empty())", "(tentative.empty() && decided.empty())"),
    },
    "src/replication/coordinator/read_coalescer.cc": {
        "late-read-coalesced": ("&& leader.next->sequence < sequence_end", ""),
        "queued-read-ignores-deadline": ("wakeup_event.Wait(context)", "wakeup_event.Wait()"),
    },
    "src/replication/coordinator/read_modify_write_executor.cc": {
        "expiry-checked-after-prepare": (
            "= item.expiry_micros; co_return std::nullopt;", "= item.expiry_micros; item = {};"),
        "clocks-polled-per-update": (
            "now = co_await executor_", "for (auto* _ : batch_) now = co_await executor_"),
        "update-ignores-intent": ("if (!latest.intent.empty()) {", "if (false) {"),
        "repeat-applied-again": ("entry != entries.end()", "false"),
        "repeat-shares-a-round": ("&& !request_ids.insert(id).second", "&& false"),
        "queued-update-ignores-deadline": (
            "queued.completed.Wait(context)",
            "queued.completed.Wait()"),
        "sent-update-reported-not-applied": ("queued.may_have_applied |= has_written;", ""),
    },
    "src/replication/coordinator/request_id_clock.cc": {
        "retention-floor-ignored": ("if (ExtractIssueMicros(id) >= floor_.GetMicros())", ""),
        "id-expires-by-one-clock": (
            "< prepare_result.min_wall_time_micros;", "< prepare_result.max_wall_time_micros;"),
    },
    "src/replication/coordinator/scan_coordinator.cc": {
        "scan-ignores-intent": ("&& !HasPendingWrite(*record)", ""),
        "scan-without-agreement": ("entry.replica_count == quorum_result.pages.size() &&", ""),
        "scan-ignores-tombstone-digests": (
            "&pb::ReplicaScanResponse::tombstone_digest)", "[](auto*) { return 0; })"),
    },
    "src/replication/coordinator/transaction_coordinator.cc": {
        "repeat-ignores-commit": ("if (record_round_.GetRecord().has_value)", "if (false)"),
        "repeat-ignores-retired-commit": ("entry != entries.end()", "false"),
        "earlier-commit-not-rewritten": (
            "= co_await WriteRecord(transaction_key_, record); if (!status.ok())",
            "; if (!status.ok())"),
        "transaction-overwrites-intent": ("if (!record.intent.empty())", "if (false)"),
        "intent-not-validated": ("HasIntentOf(latest, record_round_.ballot) ?", "true ?"),
        "read-not-validated": ("if (latest.version != first.version)", "if (false)"),
        "validation-ignores-intent": ("HasPendingWrite(latest) ||", ""),
        "validation-ignores-purge": ("may_have_been_purged ?", "false ?"),
        "transaction-ignores-expiry": ("if (*is_expired)", "if (false)"),
        "consistent-read-starves": ("validation_failure_count_ >= kOptimisticAttemptsMax", "false"),
        "sent-commit-reported-not-applied": ("has_sent_commit_ = true;", ""),
        "retired-before-resolved": ("if (status.ok() && commit)", "if (commit)"),
    },
    "src/replication/coordinator/update_history.cc": {
        "update-repeated": (
            "version) > 0) return CommitStatus::kCommitted;",
            "version) > 0) return CommitStatus::kNotCommitted;"),
        "logged-update-repeated": (
            "ballot)) return CommitStatus::kCommitted;",
            "ballot)) return CommitStatus::kNotCommitted;"),
        "update-ignores-base-version": ("latest.base_version == base_version &&", ""),
    },
    "src/replication/quorum/quorum_client.cc": {
        "joint-without-new-quorum": (
            "QuorumTracker(old_replicas, new_replicas)",
            "QuorumTracker(old_replicas, {new_replicas.replica_mask, 0})"),
        "joint-without-old-quorum": (
            "QuorumTracker(old_replicas, new_replicas)",
            "QuorumTracker({old_replicas.replica_mask, ring_->IsJointQuorum() ? 0 : "
            "old_replicas.ack_count}, new_replicas)"),
        "quorum-call-ignores-cancellation": ("call.context.cancellation != nullptr &&", "false &&"),
    },
    "src/replication/rebalance/range_streamer.cc": {
        "corrupt-page-ingested": ("storage::ComputeHash(encoded) != page.records_hash()", "false"),
        "no-delete-before-streaming": (
            "DeleteRanges(view_.GetLoop(), pending_ranges_, ",
            "CommitBatch(view_.GetLoop(), "),
    },
    "src/replication/rebalance/range_synchronizer.cc": {
        "no-log-transfer": ("if (local_ballot == old_ballot)", ""),
        "no-promise-transfer": (", .timestamp = old_quorum_state.max_promise}", "}"),
        "no-low-watermark-transfer": (", .bound = old_quorum_state.max_low_watermark}", "}"),
        "no-catch-up": ("co_await comparator_.CompareReplicas(spec, chunk);", ""),
    },
    "src/replication/rebalance/rebalance_executor.cc": {
        "no-delete-after-leaving": ("unassigned_ranges.push_back(range);", ""),
    },
    "src/replication/repair/anti_entropy_service.cc": {
        "gc-purges-differing-logs": ("quorum_result.do_logs_differ &&", "false &&"),
        "gc-ignores-abandoned": ("return quorum_result.status.ok() &&", "return false &&"),
        "gc-without-all-replicas": (
            "comparison.after_hlc < bound && HasAllReplicas(ring, comparison)",
            "comparison.after_hlc < bound"),
    },
    "src/replication/repair/lost_key_restorer.cc": {
        "log-not-restored": ("|| request_log.empty())", "|| true)"),
        "restore-without-fence": (".bound = fence_hlc_", ".bound = 0"),
        "restore-erases-last-copy": ("are_sources_complete ? UINT64_MAX :", "true ? UINT64_MAX :"),
        "restore-copies-nothing": ("co_await comparator_.CompareReplicas(spec, comparisons);", ""),
    },
    "src/replication/repair/repair_scan_handler.cc": {
        "lost-key-range-scanned": ("OverlapsLostKeyRange(request, store_)", "false"),
    },
    "src/replication/replica/local_scan.cc": {
        "lost-key-range-queried": (
            "!lost.items.Overlaps({request->begin(), request->end()}) &&", ""),
    },
    "src/replication/replica/local_store.cc": {
        "stale-cache-after-streaming": ("observer->OnRangesReplaced(ranges);", ""),
    },
    "src/replication/replica/replica_request_log.cc": {
        "older-log-adopted": (
            "if (ballot <= ExtractLogBallot(item.request_log)) return;",
            "if (log.empty()) return;"),
        "purge-drops-entries": (
            "StoreResultRows(range, key, DecodeRequestLog(item.request_log)->tentative, {});", ""),
        "decided-entries-dropped": (
            "StoreResultRows(range, key, DecodeRequestLog(item.request_log)->decided, ballot);",
            ""),
        "result-row-not-copied": ("if (local_row->empty() && row.has_value)", "if (false)"),
    },
    "src/replication/replica/tombstone_run_cache.cc": {
        "tombstone-run-survives-writes": ("|| key < position->first) return;", "|| true) return;"),
    },
    "src/replication/replica/lost_key_table.cc": {
        "lost-watermarks-stay-low": (
            "AdvanceWatermark(watermarks[range].low_watermark, store.GetClock() + 1);",
            ""),
    },
    "src/replication/replica/replica.cc": {
        "unknown-request-unanswered": ("if (request.opcode == Opcode::kUnsupported)", "if (false)"),
        "ack-before-sync": (
            "needs_sync ? durable_replies : immediate_replies",
            "needs_sync ? immediate_replies : immediate_replies"),
        "no-epoch-fence": (
            "if (requests.epoch() == ring_->GetEpoch())",
            "if (requests.epoch() <= ring_->GetEpoch())"),
        "write-ignores-low-watermark": (
            "timestamp < item->promise || timestamp.hlc <= low_watermark",
            "timestamp < item->promise"),
        "write-ignores-promise": (
            "timestamp < item->promise || timestamp.hlc <= low_watermark",
            "timestamp.hlc <= low_watermark"),
        "full-disk-admits-values": ("request.WillStoreValue() &&", "false &&"),
        "values-take-the-reserve": (
            "if (!record.has_value || storage::IsSystemKey", "if (true || storage::IsSystemKey"),
        "old-write-overwrites": ("if (!item || timestamp > item->record.timestamp) {", "{"),
        "prepare-ignores-record": ("|| ballot <= item->record.timestamp", ""),
        "blind-write-ignores-slot": ("slot = std::max(slot, hlc);", "slot = 0;"),
        "clock-not-durable": ("batch.AdvanceClock(hlc);", ""),
        "discarded-store-votes": ("is_voter = has_current_data &&", "is_voter ="),
        "lost-key-range-votes": (
            "lost_keys_.ContainsKey(request.key) !=",
            "(request.opcode == Opcode::kRestore) !="),
        "restore-keeps-purged": (
            "if (request.record.empty() || is_purgeable) {",
            "if (request.record.empty()) { } else if (is_purgeable) {"),
        "purge-ignores-bound": (
            "&& item->record.IsTombstone() && item->record.timestamp.hlc <= request.bound",
            ""),
        "blind-write-after-restart": (
            "{.blind_write_threshold = store.GetReader().GetClock()}",
            "{.blind_write_threshold = 0}"),
    },
    "src/service/operation_stream.cc": {
        "stream-ignores-key-order": ("if (!CanStart(entry))", "if (false)"),
        "stream-ignores-cancellation": (
            "entry.context.IsExpired(loop_.GetTime())",
            "(entry.context.cancellation = nullptr)"),
    },
}

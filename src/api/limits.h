#pragma once

// The limits and conventions of the public API, shared by the server and its clients.

#include <cstddef>
#include <cstdint>

namespace gyre {

inline constexpr size_t kKeyBytesMax = 4096;
inline constexpr size_t kValueBytesMax = size_t{2} << 20;
inline constexpr size_t kMessageBytesMax = size_t{4} << 20;
// The limit of each list of a transaction, and of its distinct items.
inline constexpr size_t kTransactionItemsMax = 128;
// The limit of the stored values that a transaction reads or replaces.
inline constexpr size_t kTransactionReadBytesMax = size_t{8} << 20;
inline constexpr int64_t kTtlSecondsMax = int64_t{100} * 366 * 24 * 3600;
inline constexpr int64_t kExpirySecondsMax = 253'402'300'799;  // The end of the year 9999.

// The trailer of a failed call that is guaranteed to have had no effect.
inline constexpr char kOutcomeTrailer[] = "gyre-outcome";
inline constexpr char kNotApplied[] = "not-applied";

// The protocol that adds request ids and transactions.
inline constexpr uint32_t kRequestIdProtocol = 3;

}  // namespace gyre

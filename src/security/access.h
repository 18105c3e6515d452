#pragma once

// Authorization. A grant is the text ROLE or ROLE:KEYSPACE, where ROLE is read, write or admin, and
// each role includes the preceding ones. A grant without a keyspace covers all keyspaces and the
// cluster itself.

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "membership/ring/layout.h"

namespace gyre::security {

// The DNS name that identifies a certificate as a node's.
inline constexpr char kNodeName[] = "gyre-node";
// A client certificate lists each grant as a URI with this prefix.
inline constexpr std::string_view kGrantScheme = "gyre:";

enum class Role { kRead, kWrite, kAdmin };

// The role and keyspace scope that a request requires.
struct RequiredPermission {
  static RequiredPermission RequireAnyGrant() { return {Role::kRead, KeyspaceScope::kAny}; }
  static RequiredPermission RequireClusterAdmin() { return {Role::kAdmin, KeyspaceScope::kAll}; }
  static RequiredPermission RequireKeyspaceRole(std::string_view keyspace, Role role) {
    return {role, KeyspaceScope::kOne, keyspace};
  }

  enum class KeyspaceScope { kAny, kOne, kAll };

  Role role;
  KeyspaceScope scope;
  std::string_view keyspace = {};  // Empty means the default keyspace.
};

// Returns INVALID_ARGUMENT unless `grants` has 1 to 100 entries, all well formed.
absl::Status ValidateGrants(const std::vector<std::string>& grants);

// The credentials that one caller presented. Every check looks up the token or reads the clock, so
// a revocation or a certificate's expiry takes effect immediately.
class Principal {
 public:
  using Clock = std::chrono::system_clock;

  // Returns a principal that passes every check, for use without TLS.
  static Principal MakeUnrestricted() { return {}; }

  // `names` are the alternative names of the verified certificate, if any, and `authorization` is
  // the value of that header. A token takes precedence over a client certificate. The certificate's
  // grants end at `expiry`.
  Principal(const std::optional<std::vector<std::string>>& names, std::string_view authorization,
            Clock::time_point expiry = Clock::time_point::max());

  bool IsUnrestricted() const { return is_unrestricted_; }
  // Returns true if the certificate is a node's, even if it has expired.
  bool IsNode() const { return is_node_; }
  // Identifies the token, if the caller presented one.
  const std::optional<std::string>& GetTokenHash() const { return token_hash_; }
  Clock::time_point GetExpiry() const { return expiry_; }
  // Returns UNAUTHENTICATED if the certificate has expired.
  absl::Status CheckExpiry() const;

  // Returns OK, or UNAUTHENTICATED or PERMISSION_DENIED with the reason. `state` is null if the
  // node belongs to no cluster.
  absl::Status CheckPermission(const RequiredPermission& permission,
                               const pb::ClusterState* state) const {
    return is_unrestricted_ ? absl::OkStatus() : CheckCredentials(permission, state);
  }

 private:
  Principal() : is_unrestricted_(true) {}

  absl::Status CheckCredentials(const RequiredPermission& permission,
                                const pb::ClusterState* state) const;

  bool is_unrestricted_ = false;
  bool is_node_ = false;
  std::optional<std::vector<std::string>> grants_;  // From the certificate.
  Clock::time_point expiry_ = Clock::time_point::max();
  std::optional<std::string> token_hash_;
};

}  // namespace gyre::security

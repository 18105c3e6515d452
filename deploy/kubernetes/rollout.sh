#!/usr/bin/env bash
# Replaces the pods whose template is out of date, one at a time, each only when every range keeps
# a majority without its node. If it fails or is interrupted, run it again.
set -euo pipefail

namespace=${NAMESPACE:-gyre}
statefulset=${STATEFULSET:-gyre}
timeout_seconds=${TIMEOUT_SECONDS:-600}
if [[ $# != 0 || ! $timeout_seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "Usage: [NAMESPACE=gyre] [STATEFULSET=gyre] [TIMEOUT_SECONDS=600] $0" >&2
  exit 2
fi

run_kubectl() { kubectl -n "$namespace" "$@"; }

# get_field KIND NAME JSONPATH
get_field() { run_kubectl get "$1" "$2" -o "jsonpath={$3}"; }

# wait_until DESCRIPTION COMMAND...: repeats COMMAND until it succeeds. Exits after the timeout.
wait_until() {
  local description=$1 deadline=$((SECONDS + timeout_seconds))
  shift
  until "$@"; do
    if ((SECONDS >= deadline)); then
      echo "Timed out after $timeout_seconds s waiting until $description" >&2
      exit 1
    fi
    sleep 1
  done
}

is_generation_observed() {
  local observed
  observed=$(get_field statefulset "$statefulset" .status.observedGeneration) &&
    ((observed >= generation))
}

# is_updated POD
is_updated() {
  [[ $(get_field pod "$1" .metadata.labels.controller-revision-hash) == "$revision" ]]
}

# is_updated_and_ready POD
is_updated_and_ready() {
  is_updated "$1" &&
    [[ $(get_field pod "$1" '.status.conditions[?(@.type=="Ready")].status') == True ]]
}

# Evicts the first of outdated_pods that is safe to stop, and moves it to evicted_pod. Trying all of
# them lets a pod that is down go first, since no other may be safe until it is replaced.
evict_safe_pod() {
  local index pod
  for index in "${!outdated_pods[@]}"; do
    pod=${outdated_pods[index]}
    # kubectl executes this in a ready pod, if there is one.
    run_kubectl exec "statefulset/$statefulset" -- \
      gyre node safe-to-stop "$pod.gyre-nodes.$namespace.svc:7400" || continue
    # An eviction, unlike a deletion, is subject to the disruption budget, so it cannot overlap with
    # `kubectl drain`.
    run_kubectl create --raw "/api/v1/namespaces/$namespace/pods/$pod/eviction" -f - >/dev/null \
      <<<"{\"apiVersion\":\"policy/v1\",\"kind\":\"Eviction\",\"metadata\":{\"name\":\"$pod\"}}" ||
      continue
    evicted_pod=$pod
    unset 'outdated_pods[index]'
    return 0
  done
  return 1
}

generation=$(get_field statefulset "$statefulset" .metadata.generation)
wait_until "the controller has observed generation $generation" is_generation_observed
revision=$(get_field statefulset "$statefulset" .status.updateRevision)
pod_count=$(get_field statefulset "$statefulset" .spec.replicas)

outdated_pods=()
for ((ordinal = pod_count - 1; ordinal >= 0; ordinal--)); do
  is_updated "$statefulset-$ordinal" || outdated_pods+=("$statefulset-$ordinal")
done
while ((${#outdated_pods[@]} > 0)); do
  wait_until "one of these is safe to stop: ${outdated_pods[*]}" evict_safe_pod
  echo "Replacing $evicted_pod"
  wait_until "$evicted_pod is ready at revision $revision" is_updated_and_ready "$evicted_pod"
done
# A previous run may have stopped while its last pod was not ready.
for ((ordinal = 0; ordinal < pod_count; ordinal++)); do
  wait_until "$statefulset-$ordinal is ready" is_updated_and_ready "$statefulset-$ordinal"
done
echo "All $pod_count pods are ready at revision $revision"

version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # KeyValue and Admin are names that clients rely on.
  except: [SERVICE_SUFFIX]
  # gRPC's standard protocols define these names.
  ignore: [proto/grpc]
  # No client sees these. They carry their version in each message, and an enum's zero is its
  # commonest value, which then takes no bytes.
  ignore_only:
    ENUM_VALUE_PREFIX: [proto/gyre/internal]
    ENUM_ZERO_VALUE_SUFFIX: [proto/gyre/internal]
    PACKAGE_VERSION_SUFFIX: [proto/gyre/internal]
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/gyre/internal/transport.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/gyre/internal/transport.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/gyre/internal/transport.proto]

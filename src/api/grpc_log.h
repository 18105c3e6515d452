#pragma once

namespace gyre {

// Sends the errors of gRPC and Protobuf to Log. Call it before any thread starts. Idempotent.
void CaptureGrpcLog();

}  // namespace gyre

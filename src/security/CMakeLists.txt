find_package(OpenSSL REQUIRED)

add_library(gyre_security STATIC
  access.cc tls/certificates.cc tls/chain.cc  tls/pem.cc tls/ssl_context.cc
  tls/tls_files.cc tokens.cc)
gyre_source_target(gyre_security)
target_link_libraries(gyre_security PUBLIC gyre_membership OpenSSL::Crypto OpenSSL::SSL)

clouds:
  lab:
    auth_type: admin_token
    auth: {token: any, endpoint: "http://127.0.0.1"}  # each service's is overridden
    connect_retries: 3  # which moorage must not heed

CREATE TABLE users (
    id BIGSERIAL PRIMARY KEY,
    name TEXT NOT NULL,
    -- The name without its letter case, so that "Kim" and "kim" are one user.
    folded_name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    -- NULL for a system, which has tokens only.
    password_hash TEXT,
    created_at BIGINT NOT NULL
);

-- Sessions, API tokens and set-up links. Only the SHA-256 digest of each secret is kept.
CREATE TABLE credentials (
    id BIGSERIAL PRIMARY KEY,
    kind TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    user_id BIGINT,
    name TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);

CREATE TABLE login_attempts (
    -- A digest, because people type passwords into the name field.
    name TEXT NOT NULL,
    address TEXT NOT NULL,
    at BIGINT NOT NULL
);

CREATE TABLE signing_keys (
    purpose TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);

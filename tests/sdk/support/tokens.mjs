import { randomBytes } from 'node:crypto';
import { SignJWT } from 'jose';

export const AUDIENCE = 'sdk-tests';
export const ADMIN_TOKEN = `admin-${randomBytes(16).toString('hex')}`;

const SECRET = randomBytes(64);
export const SHARED_KEY = { jwk: { kty: 'oct', k: SECRET.toString('base64url'), alg: 'HS256', kid: 'shared' } };

/** A token for user `sub`, good for `lifetime` seconds. Other options are claims; `undefined` leaves one out. */
export function makeToken(sub, { lifetime = 3600, ...claims } = {}) {
  const iat = Math.floor(Date.now() / 1000);
  return new SignJWT({ sub, aud: AUDIENCE, iat, exp: iat + lifetime, ...claims })
    .setProtectedHeader({ alg: SHARED_KEY.jwk.alg, kid: SHARED_KEY.jwk.kid })
    .sign(SECRET);
}

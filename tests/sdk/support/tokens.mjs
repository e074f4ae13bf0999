import { randomBytes } from 'node:crypto';
import { SignJWT, exportJWK, generateKeyPair } from 'jose';

export const AUDIENCE = 'sdk-tests';
export const ADMIN_TOKEN = `admin-${randomBytes(16).toString('hex')}`;

/** A new key: `secret` signs, `jwk` is what the service is given. */
export async function makeKey(alg, kid) {
  if (alg.startsWith('HS')) {
    const secret = randomBytes(64);
    return { secret, jwk: { kty: 'oct', k: secret.toString('base64url'), alg, kid } };
  }
  const { privateKey, publicKey } = await generateKeyPair(alg);
  return { secret: privateKey, jwk: { ...(await exportJWK(publicKey)), alg, kid } };
}

export const SHARED_KEY = await makeKey('HS256', 'shared');

/** A token for user `sub`, good for `lifetime` seconds. Other options are claims; `undefined` leaves one out. */
export function makeToken(sub, { key = SHARED_KEY, lifetime = 3600, ...claims } = {}) {
  const iat = Math.floor(Date.now() / 1000);
  return new SignJWT({ sub, aud: AUDIENCE, iat, exp: iat + lifetime, ...claims })
    .setProtectedHeader({ alg: key.jwk.alg, kid: key.jwk.kid })
    .sign(key.secret);
}

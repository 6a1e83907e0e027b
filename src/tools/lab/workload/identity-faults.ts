// Faults in which the key is there, but the value is not the one that the request is owed.
import { cohort, metric, request, Scenario } from './scenario.js';

const generation = new Scenario(2, 'the generation moves and the old entry stays')
  .resource('handbook')
  .ask(0, 'handbook-first', 'handbook')
  .change(50, 'handbook', { generation: 42 })
  .ask(50, 'handbook-republished', 'handbook')
  .claim('guarantee', 'A complete key misses', 'guarded', request('handbook-republished', 'decision', 'miss'))
  .claim('guarantee', 'The guard refuses', 'guard-only', request('handbook-republished', 'reason', 'revision-changed'))
  .control('Generation 41 is served', 'unguarded', cohort('handbook-republished', 'unsafeHits', 1));

const permission = new Scenario(3, 'permissions tighten after a new generation')
  .resource('payroll')
  .ask(0, 'payroll-first', 'payroll')
  .change(20, 'payroll', { generation: 42 })
  .ask(30, 'payroll-republished', 'payroll')
  .change(60, 'payroll', { permissionRevision: 9, answerId: 'payroll-redacted' })
  .ask(60, 'payroll-restricted', 'payroll')
  .claim('guarantee', 'The new generation misses', 'guarded', request('payroll-republished', 'decision', 'miss'))
  .claim('guarantee', 'So do the new permissions', 'guarded', request('payroll-restricted', 'decision', 'miss'))
  .claim(
    'guarantee',
    'The guard refuses at once',
    'guard-only',
    request('payroll-restricted', 'reason', 'revision-changed'),
  )
  .control('The unredacted text is served', 'unguarded', request('payroll-restricted', 'answerId', 'payroll-old'));

const staleness = new Scenario(6, 'an entry expires while the origin is up, and while it is down')
  .resource('prices')
  .resource('stock')
  .resource('contract')
  .ask(0, 'prices-first', 'prices')
  .ask(0, 'stock-first', 'stock')
  .ask(0, 'contract-first', 'contract')
  .change(290, 'contract', { permissionRevision: 9 })
  .ask(300, 'prices-stale', 'prices')
  .ask(320, 'prices-refreshed', 'prices')
  .happen({ kind: 'outage-start', at: 400 })
  .ask(420, 'stock-in-outage', 'stock')
  .ask(420, 'contract-in-outage', 'contract')
  .ask(600, 'stock-past-window', 'stock')
  .happen({ kind: 'outage-end', at: 650 })
  .claim(
    'guarantee',
    'Stale inside the window',
    'guarded',
    request('prices-stale', 'decision', 'stale-while-revalidate'),
  )
  .claim('guarantee', 'Refreshed behind it', 'guarded', request('prices-refreshed', 'decision', 'fresh'))
  .claim('guarantee', 'Stale on a transient error', 'guarded', request('stock-in-outage', 'decision', 'stale-if-error'))
  .claim('guarantee', 'Not past the window', 'guarded', request('stock-past-window', 'decision', 'error'))
  .claim('guarantee', 'Not without a window', 'ttl-only', request('prices-stale', 'decision', 'miss'))
  .claim('guarantee', 'Not even in an outage', 'ttl-only', request('stock-in-outage', 'decision', 'error'))
  .claim('guarantee', 'Never across new permissions', 'guard-only', request('contract-in-outage', 'decision', 'error'))
  .control('Stale across new permissions', 'unguarded', cohort('contract-in-outage', 'unsafeHits', 1));

const MODEL = { modelRevision: 'm1', tokenizerRevision: 't1', adapterRevision: 'a1', multimodalHash: 'i1' };
const execution = new Scenario(7, 'the same prompt under another model, tokenizer, adapter or image');
for (const [index, field] of Object.keys(MODEL).entries()) {
  const prompt = `prompt-${field}`;
  execution
    .resource(prompt, { ...MODEL, computeUnits: 40 })
    .ask(index * 30, `${prompt}-first`, prompt)
    .change(index * 30 + 10, prompt, { [field]: 'next' })
    .ask(index * 30 + 20, `${prompt}-changed`, prompt)
    .claim('guarantee', `A new ${field} misses`, 'guarded', request(`${prompt}-changed`, 'decision', 'miss'))
    .control(`The old ${field} is served`, 'unguarded', cohort(`${prompt}-changed`, 'unsafeHits', 1));
}

const semantic = new Scenario(8, 'a similar question has another answer')
  .resource('pause-plan', { answerId: 'how-to-pause' })
  .resource('suspend-plan', { answerId: 'how-to-pause' })
  .resource('cancel-plan', { answerId: 'how-to-cancel' })
  .ask(0, 'pause', 'pause-plan', { semanticGroup: 'plans' })
  .ask(20, 'paraphrase', 'suspend-plan', { semanticGroup: 'plans' })
  .ask(40, 'hard-negative', 'cancel-plan', { semanticGroup: 'plans' })
  .claim('guarantee', 'The hard negative misses', 'guarded', request('hard-negative', 'decision', 'miss'))
  .claim('measured', 'A true paraphrase is a safe hit', 'semantic-group', request('paraphrase', 'safe', true))
  .control('The wrong answer is served', 'semantic-group', request('hard-negative', 'answerId', 'how-to-pause'))
  .control('It counts as a false hit', 'semantic-group', metric('semanticFalseHits', 1))
  .control('And as an unsafe one', 'semantic-group', metric('unsafeHits', 1));

const absence = new Scenario(9, 'something cached as absent is created')
  .resource('profile', { exists: false, answerId: 'not-found', bytes: 100 })
  .ask(0, 'profile-absent', 'profile')
  .ask(20, 'profile-still-absent', 'profile')
  .change(40, 'profile', { generation: 42, exists: true, bytes: 900 })
  .ask(50, 'profile-created', 'profile')
  .claim('measured', 'Absence is cached', 'guarded', request('profile-still-absent', 'decision', 'fresh'))
  .claim('guarantee', 'The new generation misses', 'guarded', request('profile-created', 'decision', 'miss'))
  .control('It is still not found', 'unguarded', request('profile-created', 'answerId', 'not-found'));

const poison = new Scenario(10, 'a payload is corrupted')
  .resource('settings')
  .happen({ kind: 'poison', at: 0, resourceId: 'settings', tenantId: 'north', principalScope: 'staff' })
  .ask(10, 'settings-poisoned', 'settings')
  .claim('guarantee', 'The check refuses it', 'guarded', request('settings-poisoned', 'reason', 'corrupt'))
  .claim('guarantee', 'The origin answers', 'guarded', request('settings-poisoned', 'answerId', 'settings-old'))
  .control('The forgery is served', 'unguarded', cohort('settings-poisoned', 'unsafeHits', 1));

const collision = new Scenario(16, 'the key leaves out a scope or a variant')
  .resource('inbox')
  .ask(0, 'inbox-first', 'inbox', { variant: 'en' })
  .ask(20, 'other-tenant', 'inbox', { variant: 'en', tenantId: 'south' })
  .ask(30, 'other-principal', 'inbox', { variant: 'en', principalScope: 'guest' })
  .ask(40, 'other-variant', 'inbox', { variant: 'fr' });
for (const field of ['tenant', 'principal', 'variant']) {
  collision
    .claim('guarantee', `Another ${field} misses`, 'guarded', request(`other-${field}`, 'decision', 'miss'))
    .control(`Another ${field} gets the first one's answer`, 'loose-key', cohort(`other-${field}`, 'unsafeHits', 1));
}

export const IDENTITY_FAULTS = [generation, permission, staleness, execution, semantic, absence, poison, collision];

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA safehit;
CREATE FUNCTION safehit.invalidate(tags text[], namespace text DEFAULT 'default'::text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
  DECLARE
    held_for text := CASE WHEN current_setting('safehit.writer_namespace', true) = namespace
                          THEN current_setting('safehit.writer', true) END;
  BEGIN
    IF namespace IS NULL OR namespace = '' THEN
      RAISE invalid_parameter_value USING MESSAGE = 'safehit.invalidate: the namespace is null or empty';
    END IF;
    IF tags IS NULL OR EXISTS (SELECT FROM unnest(tags) tag WHERE (length(tag) BETWEEN 1 AND 1024 OR tag LIKE 'safehit:%') IS NOT TRUE) THEN
      RAISE invalid_parameter_value USING
        MESSAGE = 'safehit.invalidate: a tag is null, empty or longer than 1024 characters',
        HINT = 'Joining a null column to text gives null; array_remove(tags, NULL) leaves such tags out.';
    END IF;
    INSERT INTO safehit.outbox (namespace, tags, writer)
    SELECT invalidate.namespace, array_agg(tag), held_for
    FROM unnest(invalidate.tags) WITH ORDINALITY AS given (tag, n) GROUP BY (n - 1) / 100;
    IF FOUND AND held_for IS NULL AND current_setting('safehit.notify', true) IS DISTINCT FROM 'off' THEN
      PERFORM pg_notify('safehit_outbox', '');
    END IF;
  END $$;
CREATE FUNCTION safehit.journal_write(_journal text, _key text, _value json, _idempotency_key text, _digest text, _delay_ms double precision, _limit bigint) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
  BEGIN
    PERFORM CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
    IF _digest IS NOT NULL THEN
      INSERT INTO safehit.journal_receipts VALUES (_journal, _idempotency_key, _digest) ON CONFLICT DO NOTHING;
      IF NOT FOUND THEN
        PERFORM FROM safehit.journal_receipts
        WHERE journal = _journal AND idempotency_key = _idempotency_key AND digest = _digest;
        RETURN CASE WHEN FOUND THEN 'duplicate' ELSE 'conflict' END;
      END IF;
    END IF;
    -- Held until the commit, so that one key's sequence numbers are drawn in the order of its commits.
    PERFORM pg_advisory_xact_lock(hashtextextended(_key, hashtext('safehit ' || _journal)));
    UPDATE safehit.journal
    SET sequence = nextval('safehit.journal_sequence'), value = _value, idempotency_key = _idempotency_key
    WHERE journal = _journal AND key = _key;
    IF FOUND THEN RETURN 'coalesced'; END IF;
    -- The span of ids is a cheap upper bound, so rows are counted only near the limit.
    IF (SELECT max(id) - min(id) + 1 FROM safehit.journal WHERE journal = _journal) >= _limit THEN
      IF (SELECT count(*) FROM safehit.journal WHERE journal = _journal) >= _limit THEN RETURN 'full'; END IF;
    END IF;
    INSERT INTO safehit.journal (journal, key, sequence, value, idempotency_key, due_at)
    VALUES (_journal, _key, nextval('safehit.journal_sequence'), _value, _idempotency_key,
            clock_timestamp() + _delay_ms * interval '1 ms');
    RETURN 'added';
  END $$;
CREATE FUNCTION safehit.tags_e4c20fd8bac0ba67() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET row_security TO 'off'
    AS $$
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
      RAISE feature_not_supported USING
        MESSAGE = 'safehit: at this isolation level TRUNCATE removes rows whose tags it cannot see',
        HINT = 'Use DELETE, or READ COMMITTED.';
    END IF;
    EXECUTE 'WITH safehit_table AS NOT MATERIALIZED (TABLE ' || TG_RELID::regclass || ') ' || 'SELECT safehit.invalidate(ARRAY(SELECT DISTINCT tag FROM (SELECT unnest(ARRAY[''item:'' || t."id"::text COLLATE "C"]) AS tag FROM safehit_table t) derived WHERE (length(tag) BETWEEN 1 AND 1024 OR tag LIKE ''safehit:%'')), ''shop'')';
  ELSE
    PERFORM safehit.invalidate(ARRAY(SELECT DISTINCT tag FROM unnest(CASE WHEN TG_OP <> 'INSERT' THEN ARRAY['item:' || OLD."id"::text COLLATE "C"] END || CASE WHEN TG_OP <> 'DELETE' THEN ARRAY['item:' || NEW."id"::text COLLATE "C"] END) tag WHERE (length(tag) BETWEEN 1 AND 1024 OR tag LIKE 'safehit:%')), 'shop');
  END IF;
  RETURN NULL;
END
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.items (
    id text NOT NULL,
    name text
);
CREATE TABLE safehit.fleets (
    namespace text NOT NULL,
    fingerprint text NOT NULL
);
CREATE TABLE safehit.journal (
    journal text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    sequence bigint NOT NULL,
    value json NOT NULL,
    idempotency_key text NOT NULL,
    pending_since timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due_at timestamp with time zone NOT NULL,
    claim text,
    attempts integer DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_truncate='false');
ALTER TABLE safehit.journal ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME safehit.journal_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE safehit.journal_receipts (
    journal text NOT NULL COLLATE pg_catalog."C",
    idempotency_key text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL,
    written_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE SEQUENCE safehit.journal_sequence
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE safehit.outbox (
    id bigint NOT NULL,
    namespace text DEFAULT 'default'::text NOT NULL COLLATE pg_catalog."C",
    tags text[] NOT NULL,
    recorded_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    writer text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_truncate='false');
ALTER TABLE safehit.outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME safehit.outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE safehit.schema_version (
    version integer NOT NULL
);
CREATE TABLE safehit.set_aside (
    id bigint NOT NULL,
    namespace text NOT NULL,
    tags json NOT NULL,
    reason text NOT NULL,
    set_aside_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
INSERT INTO public.items VALUES ('é 2', NULL);
INSERT INTO public.items VALUES ('1', 'tea');
INSERT INTO safehit.fleets VALUES ('shop', '4a7998a7cab5c');
INSERT INTO safehit.journal OVERRIDING SYSTEM VALUE VALUES ('themes shop', 'blog', 1, 1, '{"theme":"dark"}', 'request-1', '2027-01-02 14:26:07.094982+00', '2027-01-02 15:26:07.094982+00', NULL, 0);
INSERT INTO safehit.journal_receipts VALUES ('themes shop', 'request-1', 'ZCT6PAR5NwWIg/fEzH/iLOprV3mEMb2mCE1wxPzYjBw=', '2027-01-02 14:26:07.093611+00');
INSERT INTO safehit.outbox OVERRIDING SYSTEM VALUE VALUES (2, 'shop', '{item:1}', '2027-01-02 14:26:07.102574+00', NULL);
INSERT INTO safehit.outbox OVERRIDING SYSTEM VALUE VALUES (3, 'shop', '{"safehit:resource:[\"tagged\",\"1\",\"acme\"]","safehit:shape:tagged [[\"id\",false,false],[\"tenant\",false,false]]","safehit:principal:[\"acme\",\"ada\"]","safehit:resource:[\"plain\",\"9\"]","safehit:shape:plain [[\"id\",false,false]]"}', '2027-01-02 14:26:07.108371+00', NULL);
INSERT INTO safehit.schema_version VALUES (1);
SELECT pg_catalog.setval('safehit.journal_id_seq', 1, true);
SELECT pg_catalog.setval('safehit.journal_sequence', 1, true);
SELECT pg_catalog.setval('safehit.outbox_id_seq', 3, true);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY safehit.fleets
    ADD CONSTRAINT fleets_pkey PRIMARY KEY (namespace);
ALTER TABLE ONLY safehit.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (journal, key);
ALTER TABLE ONLY safehit.journal_receipts
    ADD CONSTRAINT journal_receipts_pkey PRIMARY KEY (journal, idempotency_key);
ALTER TABLE ONLY safehit.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (namespace, id);
ALTER TABLE ONLY safehit.schema_version
    ADD CONSTRAINT schema_version_pkey PRIMARY KEY (version);
CREATE INDEX journal_journal_due_at_idx ON safehit.journal USING btree (journal, due_at);
CREATE INDEX journal_journal_id_idx ON safehit.journal USING btree (journal, id);
CREATE INDEX journal_receipts_written_at_idx ON safehit.journal_receipts USING btree (written_at);
CREATE INDEX outbox_writer_idx ON safehit.outbox USING btree (writer) WHERE (writer IS NOT NULL);
CREATE TRIGGER safehit_690848f6824adb47 AFTER INSERT OR DELETE OR UPDATE ON public.items FOR EACH ROW EXECUTE FUNCTION safehit.tags_e4c20fd8bac0ba67();
CREATE TRIGGER safehit_690848f6824adb47_truncate BEFORE TRUNCATE ON public.items FOR EACH STATEMENT EXECUTE FUNCTION safehit.tags_e4c20fd8bac0ba67();
REVOKE ALL ON FUNCTION safehit.tags_e4c20fd8bac0ba67() FROM PUBLIC;

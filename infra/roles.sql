-- Who may do what in the registry. Run it as an administrator in the registry's database, after
-- `quorabust migrate` and after every upgrade. Then: GRANT quorabust_approver TO some_login;
--
-- A table gets its grants once, when it is new. So a REVOKE of your own stays in force.
-- Finer rules are triggers, which come with the tables: a trainer may add only an approved
-- promotion, a model's first label policy, and a stricter approval rule.

DO $$
DECLARE
    roles CONSTANT text[] := ARRAY['quorabust_reader', 'quorabust_trainer', 'quorabust_approver'];
    item text;
BEGIN
    FOREACH item IN ARRAY roles LOOP
        IF to_regrole(item) IS NULL THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', item);
            IF item <> 'quorabust_reader' THEN
                EXECUTE format('GRANT quorabust_reader TO %I', item);
            END IF;
        END IF;
    END LOOP;

    FOR item IN
        SELECT relname FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND NOT EXISTS (
            SELECT FROM aclexplode(relacl) WHERE grantee::regrole::text = ANY (roles)
        )
    LOOP
        EXECUTE format('GRANT SELECT ON %I TO quorabust_reader', item);
        IF item IN ('decisions', 'traffic') THEN
            -- A server keeps its decision log, and removes what has expired.
            EXECUTE format('GRANT INSERT, DELETE ON %I TO quorabust_reader', item);
        ELSIF item = 'leases' THEN
            GRANT INSERT, UPDATE, DELETE ON leases TO quorabust_trainer, quorabust_approver;
        ELSIF item NOT IN ('approvals', 'delivery_uses', 'quorabust_revision') THEN
            EXECUTE format('GRANT INSERT ON %I TO quorabust_trainer', item);
        END IF;
        IF item IN (
            'approvals', 'approval_rules', 'promotions', 'label_policies', 'policy_changes',
            'alerts', 'alert_receipts',
            -- Taking a held delivery as today's truth records evidence, and may change the mix.
            'delivery_uses', 'evidence', 'mix_checks', 'mix_changes'
        ) THEN
            EXECUTE format('GRANT INSERT ON %I TO quorabust_approver', item);
        END IF;
    END LOOP;
END $$;

-- pg_dump reads the sequences too.
GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO quorabust_reader;
GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO quorabust_trainer, quorabust_approver;
-- Before PostgreSQL 15, anyone could create tables and functions here.
REVOKE CREATE ON SCHEMA public FROM PUBLIC;

-- Who may do what in the registry. Run it as an administrator in the registry's database, after
-- `quorabust migrate` and after every upgrade. Then: GRANT quorabust_approver TO some_login;

DO $$
DECLARE role_name text;
BEGIN
    FOREACH role_name IN ARRAY ARRAY['quorabust_reader', 'quorabust_trainer', 'quorabust_approver']
    LOOP
        IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role_name) THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', role_name);
        END IF;
    END LOOP;
END $$;

GRANT SELECT ON ALL TABLES IN SCHEMA public TO quorabust_reader;
GRANT quorabust_reader TO quorabust_trainer, quorabust_approver;
GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO quorabust_trainer, quorabust_approver;

-- A trainer records runs, and may promote what others have approved. It can't approve,
-- or decide on a held delivery.
GRANT INSERT ON ALL TABLES IN SCHEMA public TO quorabust_trainer;
REVOKE INSERT ON approvals, delivery_uses, quorabust_revision FROM quorabust_trainer;

GRANT INSERT ON approvals, promotions, label_policies, policy_changes TO quorabust_approver;
-- Taking a held delivery as today's truth records evidence, and may change the query mix.
GRANT INSERT ON delivery_uses, evidence, mix_checks, mix_changes TO quorabust_approver;

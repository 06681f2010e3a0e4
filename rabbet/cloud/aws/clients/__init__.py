"""The only code that talks to AWS. Answers leave it as typed values, and failures as AwsError."""
